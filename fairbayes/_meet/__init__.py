"""From a policy and validation rows to draws that are shown to meet it.

``meeting.meet`` checks the rows, calls ``choosing.choose`` and records the evidence. It reads from
top to bottom:

1. ``candidates`` projects the draws with ever smaller margins, on the training rows alone.
2. ``validation`` totals every candidate's decisions, in one pass over the validation rows.
3. ``forecast`` picks the order of the tests, from the training rows and the cells' sizes.
4. ``sequence`` tests the claims in that order.

``insufficient`` explains a failure, and ``planning`` forecasts the outcome without the rows.
"""
