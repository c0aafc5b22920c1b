connections:
  ocr: {url: "{{ secrets.OCR_URL }}"}
  erp: {url: "{{ secrets.ERP_URL }}"}
