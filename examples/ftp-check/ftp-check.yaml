name: ftp-check
description: List the partner's folder every hour, and mail operations when that can't be done.
triggers: [{every: 1h}]
on_failure:
  notify:
    - email: {connection: mail, to: operations@example.com}
steps:
  # A server that is briefly away is tried again after 2, 5 and 10 seconds, before anyone is mailed.
  - id: entries
    name: List the partner's outbox
    ftp: {connection: partner, list: outbox}
output: "{{ entries | map(attribute='name') | list }}"
