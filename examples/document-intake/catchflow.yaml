# Each address comes from the environment, such as CATCHFLOW_SECRET_BROKER_URL=amqp://guest:guest@localhost/
connections:
  broker: "{{ secrets.BROKER_URL }}"
  archive: "{{ secrets.ARCHIVE_URL }}"
  extractor: "{{ secrets.EXTRACTOR_URL }}"
