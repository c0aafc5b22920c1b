name: reconcile
description: Match a German bank's CSV statement against the open invoices, and mark those that are paid in full.
steps:
  - {id: statement, attachment: {connection: bank, url: /statement.csv}}
  - {id: lines, dataset: {read: "{{ statement }}", encoding: windows-1252}}
  - {id: open, http: {connection: billing, url: /invoices, query: {status: open}}}
  - {id: invoices, set: "{{ open.body | index_by('number') }}"}
  - id: matches
    for_each: "{{ lines.rows }}"
    on_item_error: dead_letter
    steps:
      - id: payment
        set:
          invoice: "{{ item.Verwendungszweck | upper | regex_search('RE-\\d+') }}"
          amount: "{{ item.Betrag | number(decimal=',') }}"
          date: "{{ item.Buchungstag | to_time('%d.%m.%Y') | strftime('%Y-%m-%d') }}"
      - if: "{{ invoices[payment.invoice].total | default(null) == payment.amount }}"
        then:
          - http: {method: PUT, connection: billing, url: "/invoices/{{ payment.invoice }}/payment", json: "{{ payment }}"}
          - set: null
        else:
          - set: "{{ item.Auftraggeber }}: {{ payment.amount | fixed(2, decimal=',', thousands='.') }} €"
output: {unmatched: "{{ matches.results | select }}"}
