# Alerts on what `prefill-trace watch --prometheus` writes, and on the `/metrics` of `prefill-trace serve`.
#
# A deploy can kill a server in the middle of a step, and its ranks are then dead until the next process
# starts. `for` lets that pass.
groups:
  - name: prefill-trace
    rules:
      - alert: PrefillRankSuspect
        expr: prefill_trace_rank_suspect == 1
        for: 2m
        annotations:
          summary: Rank {{ $labels.rank }} died, is frozen, or keeps the others waiting

      - alert: PrefillServerStalled
        expr: >
          max without (rank, state) (prefill_trace_rank_state{state="stalled"}) == 1
          unless max without (rank) (prefill_trace_rank_suspect) == 1
        for: 2m
        annotations:
          summary: A server is stalled, and no single rank can be blamed

      - alert: PrefillSpansLost
        expr: increase(prefill_trace_spans_lost_total[10m]) > 0
        annotations:
          summary: Rank {{ $labels.rank }} is losing spans
