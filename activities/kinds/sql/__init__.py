"""The `sql` step. Of Catchflow it imports only `catchflow.kinds`, as another package would."""
