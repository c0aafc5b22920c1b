connections:
  payments: {url: "{{ secrets.BANK_URL }}"}
