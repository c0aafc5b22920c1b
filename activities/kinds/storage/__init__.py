"""The steps that use the object store: files, attachments and datasets."""
