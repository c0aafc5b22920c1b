name: feed
description: Post each new article of an RSS feed to Slack, once and oldest first.
inputs:
  url: {type: string}
triggers: [{every: 15m, input: {url: "https://blog.example.com/feed.xml"}}]
steps:
  - {id: feed, http: {url: "{{ input.url }}"}}
  - id: articles
    set: "{{ (feed.body | fromxml(lists=['item'])).rss.channel.item | default([]) }}"
  - for_each: "{{ articles | reverse }}"
    steps:
      - {id: seen, variable: {get: "seen/{{ item.link | sha256 }}", default: false}}
      - if: "{{ not seen and item.pubDate | to_time > now() | shift('-7d') }}"
        then:
          - slack:
              connection: team
              title: "{{ item.title }}"
              text: "{{ item.description | striptags | truncate(200) }}"
              link: "{{ item.link }}"
          - variable: {set: "seen/{{ item.link | sha256 }}", value: true, ttl: 8d}
