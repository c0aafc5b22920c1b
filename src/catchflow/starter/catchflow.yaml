# Settings for all the flows in this folder.

# The on-error flow of runs whose flow names none. To send alerts, use `notify` in its place:
#
#   on_failure:
#     notify:
#       - http: {url: "{{ secrets.ALERT_URL }}"}     # from CATCHFLOW_SECRET_ALERT_URL
on_failure: report-failure

# connections:
#   shop:
#     url: https://shop.example.com/api
#     auth: {bearer: "{{ secrets.SHOP_TOKEN }}"}
