connections:
  bank: {url: "{{ secrets.BANK_URL }}"}
  billing: {url: "{{ secrets.ERP_URL }}"}
