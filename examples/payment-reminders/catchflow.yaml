connections:
  billing: {url: "{{ secrets.ERP_URL }}"}
