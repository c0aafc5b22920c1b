# Set CATCHFLOW_SECRET_FTP_PASSWORD and CATCHFLOW_SECRET_MAIL_PASSWORD in the worker's environment.
connections:
  partner:
    url: ftps://files.example.com
    auth: {basic: {username: bot, password: "{{ secrets.FTP_PASSWORD }}"}}
  mail:
    url: smtp://mail.example.com:587
    from: Flows <flows@example.com>
    auth: {basic: {username: bot, password: "{{ secrets.MAIL_PASSWORD }}"}}
