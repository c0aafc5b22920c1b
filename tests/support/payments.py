"""A service that takes payments and can be asked about them, and a step that uses it. It ignores idempotency keys."""

from tests.support.service import Reply

# What can become of a request besides a status: it is carried out and its answer is lost, or neither.
LOST, NEVER_ARRIVES = "lost", "never arrives"


class Payments:
    def __init__(self, service):
        self.made, self._fates = [], [200]
        service.on("/pay", self._pay)
        service.on("/find", self.find)

    def script(self, *fates):
        """The last one repeats."""
        self._fates = list(fates)

    def _pay(self, request):
        fate = self._fates.pop(0) if self._fates[1:] else self._fates[0]
        if fate in (LOST, 200):
            self.made.append(str(request.json["order"]))
        return Reply(drop=True) if fate in (LOST, NEVER_ARRIVES) else Reply(fate, request.json)

    def find(self, request):
        return [{"order": order} for order in self.made if order == request.query["order"]]


def pay(
    order="a", after="1ms", attempts=4, happened="{{ found.body is not empty }}", step="", find="", more=""
):
    """`step` and `find` are further keys of the write and of its check's step. `more` follows that step."""
    found = f"{{id: found, http: {{url: $URL/find, query: {{order: '{order}'}}}}, {find}}}"
    output = "{body: '{{ found.body[0] }}'}"
    check = f"{{after: {after}, steps: [{found}{more}], happened: '{happened}', output: {output}}}"
    request = f"{{method: POST, url: $URL/pay, json: {{order: '{order}'}}}}"
    return f"{{id: pay, http: {request}, retry: {{max_attempts: {attempts}, delays: 1ms}}, in_doubt: {check}, {step}}}"
