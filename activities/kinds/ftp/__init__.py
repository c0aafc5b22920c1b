"""The `ftp` step, over FTP, FTPS and SFTP."""
