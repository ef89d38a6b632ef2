# For `promtool test rules`. Series have one sample a minute, and a check without exp_alerts expects none.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: the hit ratio ignores bypasses, and alerts only on a busy sidecar
    interval: 1m
    input_series:
      - {series: 'cachesvc_reads_total{pod="good", result="hit", verb="get"}', values: 0+480x30}
      - {series: 'cachesvc_reads_total{pod="good", result="hit", verb="list"}', values: 0+360x30}
      - {series: 'cachesvc_reads_total{pod="good", result="miss", verb="get"}', values: 0+120x30}
      - {series: 'cachesvc_reads_total{pod="good", result="bypass", verb="get"}', values: 0+6000x30}
      - {series: 'cachesvc_reads_total{pod="never-hit", result="miss"}', values: 0+120x30}
      - {series: 'cachesvc_reads_total{pod="quiet", result="hit"}', values: 0+15x30}
      - {series: 'cachesvc_reads_total{pod="quiet", result="miss"}', values: 0+15x30}
      - {series: 'cachesvc_reads_total{pod="idle", result="hit"}', values: 7x30}
    promql_expr_test:
      - expr: instance:cachesvc_hit_ratio:rate5m
        eval_time: 10m
        exp_samples:
          - {labels: 'instance:cachesvc_hit_ratio:rate5m{pod="good"}', value: 0.875}
          - {labels: 'instance:cachesvc_hit_ratio:rate5m{pod="never-hit"}', value: 0}
          - {labels: 'instance:cachesvc_hit_ratio:rate5m{pod="quiet"}', value: 0.5}
    alert_rule_test:
      - {alertname: CachesvcHitRatioLow, eval_time: 10m}
      - alertname: CachesvcHitRatioLow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, pod: never-hit}
            exp_annotations:
              summary: Only 0% of reads come from the cache.
              description: "`cachesvc status` lists the top misses, each with its cure."

  - name: a silent informer is stale, unless it is refused
    interval: 1m
    input_series:
      - {series: 'cachesvc_informer_age_seconds{id="quiet"}', values: 89x10}
      - {series: 'cachesvc_informer_age_seconds{id="cut"}', values: 0+60x10}
      - {series: 'cachesvc_informer_state{id="cut", state="disconnected"}', values: 1x10}
      - {series: 'cachesvc_informer_state{id="cut", state="missing"}', values: 0x10}
      - {series: 'cachesvc_informer_age_seconds{id="absent"}', values: 0+60x10}
      - {series: 'cachesvc_informer_state{id="absent", state="missing"}', values: 1x10}
    alert_rule_test:
      - {alertname: CachesvcInformerStale, eval_time: 4m}
      - alertname: CachesvcInformerStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, id: cut}
            exp_annotations:
              summary: Informer cut has not heard from the apiserver for 5m 0s.
              description: Its answers are that old, and stop at maxStaleness. `cachesvc status` shows its error.

  - name: a refusal alerts once it lasts, and an optional resource may be missing
    interval: 1m
    input_series:
      - {series: 'cachesvc_informer_state{id="a", resource="pods", state="forbidden"}', values: 1x15}
      - {series: 'cachesvc_informer_state{id="healed", state="forbidden"}', values: 1 1 0x13}
      - {series: 'cachesvc_informer_state{resource="widgets", version="v1", state="missing"}', values: 1x15}
      - {series: 'cachesvc_informer_required{resource="widgets", version="v1"}', values: 1x15}
      - {series: 'cachesvc_informer_state{resource="extras", state="missing"}', values: 1x15}
      - {series: 'cachesvc_informer_required{resource="extras"}', values: 0x15}
    alert_rule_test:
      - {alertname: CachesvcInformerForbidden, eval_time: 1m}
      - alertname: CachesvcInformerForbidden
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, id: a, resource: pods, state: forbidden}
            exp_annotations:
              summary: Informer a may not list or watch pods.
              description: Grant the roles that `cachesvc rbac` prints.
      - {alertname: CachesvcInformerMissing, eval_time: 6m}
      - alertname: CachesvcInformerMissing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, resource: widgets, version: v1, state: missing}
            exp_annotations:
              summary: The apiserver does not serve widgets at v1.
              description: Install its CRD, name a version that is served, or mark the entry optional.

  - name: relists during a control plane's upgrade are no storm
    interval: 1m
    input_series:
      - {series: 'cachesvc_informer_relists_total{id="storm"}', values: 0+2x20}
      - {series: 'cachesvc_informer_relists_total{id="upgrade"}', values: 0 1 2 3x17}
    alert_rule_test:
      - alertname: CachesvcRelistStorm
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, id: storm}
            exp_annotations:
              summary: Informer storm keeps listing all its objects again.
              description: Its watch is cut, and its version expires before it resumes. The log gives the cause.

  - name: one dropped watcher alerts for a while, and a restart does not
    interval: 1m
    input_series:
      - {series: 'cachesvc_informer_dropped_watchers_total{id="slow"}', values: 0 0 1x28}
      - {series: 'cachesvc_informer_dropped_watchers_total{id="restarted"}', values: 4 4 0x28}
    alert_rule_test:
      - alertname: CachesvcWatchersDropped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, id: slow}
            exp_annotations:
              summary: Informer slow has cut off a watcher that fell behind.
              description: A client reads its watch more slowly than events arrive.
      - {alertname: CachesvcWatchersDropped, eval_time: 20m}

  - name: a bad config and a failed start alert unless they pass soon
    interval: 1m
    input_series:
      - {series: 'cachesvc_config_valid{pod="bad"}', values: 1 0x14}
      - {series: 'cachesvc_config_valid{pod="good"}', values: 1 0 0 1x12}
      - {series: 'cachesvc_ready{pod="bad"}', values: 0x15}
      - {series: 'cachesvc_ready{pod="good"}', values: 0 0 1x13}
    alert_rule_test:
      - {alertname: CachesvcConfigInvalid, eval_time: 2m}
      - alertname: CachesvcConfigInvalid
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, pod: bad}
            exp_annotations:
              summary: The config file is bad, and the sidecar runs on the last good one.
              description: It will fail at its next start. The log names the key.
      - {alertname: CachesvcNotReady, eval_time: 1m}
      - alertname: CachesvcNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, pod: bad}
            exp_annotations:
              summary: A required informer has never synced or is oversized.
              description: /readyz names it, and says why.

  - name: lag alerts once it lasts, and a mismatch for an hour
    interval: 1m
    input_series:
      - {series: 'cachesvc_informer_lag_seconds{id="behind"}', values: 20x10}
      - {series: 'cachesvc_informer_lag_seconds{id="spike"}', values: 0 40 40 0x7}
      - {series: 'cachesvc_informer_mismatches_total{id="lost"}', values: 0 0 1x70}
      - {series: 'cachesvc_informer_mismatches_total{id="right"}', values: 0x72}
    alert_rule_test:
      - {alertname: CachesvcInformerLagging, eval_time: 3m}
      - alertname: CachesvcInformerLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, id: behind}
            exp_annotations:
              summary: Informer behind is 20s behind the apiserver.
              description: Its events arrive late. Check the apiserver's load, and the sidecar's CPU.
      - alertname: CachesvcInformerMismatch
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, id: lost}
            exp_annotations:
              summary: Informer lost differed from the apiserver, and was repaired.
              description: An event was lost on its way. The log names the objects.
      - {alertname: CachesvcInformerMismatch, eval_time: 70m}

  - name: memory alerts only past a budget, and an oversized informer at once
    interval: 1m
    input_series:
      - {series: 'process_resident_memory_bytes{pod="over"}', values: 251658240x10}
      - {series: 'process_resident_memory_bytes{pod="full"}', values: 230686720x10}
      - {series: 'process_resident_memory_bytes{pod="unlimited"}', values: 943718400x10}
      - {series: 'cachesvc_memory_limit_bytes{pod="over"}', values: 241172480x10}
      - {series: 'cachesvc_memory_limit_bytes{pod="full"}', values: 241172480x10}
      - {series: 'cachesvc_memory_limit_bytes{pod="unlimited"}', values: 0x10}
      - {series: 'cachesvc_informer_state{id="big", state="oversized"}', values: 1x10}
      - {series: 'cachesvc_informer_state{id="small", state="oversized"}', values: 0x10}
    alert_rule_test:
      - {alertname: CachesvcMemoryOverBudget, eval_time: 2m}
      - alertname: CachesvcMemoryOverBudget
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, pod: over}
            exp_annotations:
              summary: The sidecar uses 240MiB, which is more than maxMemory.
              description: It may be killed. `cachesvc status` shows where the memory is.
      - alertname: CachesvcInformerOversized
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, id: big, state: oversized}
            exp_annotations:
              summary: Informer big does not fit in maxMemory, so its reads are forwarded.
              description: Narrow its entry, set metadataOnly, or raise the memory limit.

  - name: many forwarded watches alert, unless they pass after a start
    interval: 1m
    input_series:
      - {series: 'cachesvc_forwarded_watches{pod="many"}', values: 40x40}
      - {series: 'cachesvc_forwarded_watches{pod="started"}', values: 40x10 2x30}
    alert_rule_test:
      - {alertname: CachesvcWatchesForwarded, eval_time: 9m}
      - alertname: CachesvcWatchesForwarded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, pod: many}
            exp_annotations:
              summary: The apiserver serves 40 of this sidecar's watches.
              description: /cachesvc/v1/watchers lists each, with the reason.

  - name: a standby is neither leaderless nor stalled
    interval: 1m
    input_series:
      - {series: 'cachesvc_queue_leader{queue="led", pod="a"}', values: 1x20}
      - {series: 'cachesvc_queue_depth{queue="led", pod="a"}', values: 9x20}
      - {series: 'cachesvc_queue_claims_total{queue="led", pod="a", outcome="success"}', values: 0+60x20}
      - {series: 'cachesvc_queue_leader{queue="led", pod="b"}', values: 0x20}
      - {series: 'cachesvc_queue_depth{queue="led", pod="b"}', values: 9x20}
      - {series: 'cachesvc_queue_leader{queue="orphan", pod="a"}', values: 0x20}
      - {series: 'cachesvc_queue_leader{queue="orphan", pod="b"}', values: 0x20}
      - {series: 'cachesvc_queue_leader{queue="stuck"}', values: 1x20}
      - {series: 'cachesvc_queue_depth{queue="stuck"}', values: 3x20}
      - {series: 'cachesvc_queue_claims_total{queue="stuck", outcome="success"}', values: 7x20}
    alert_rule_test:
      - {alertname: CachesvcQueueLeaderless, eval_time: 2m}
      - alertname: CachesvcQueueLeaderless
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orphan}
            exp_annotations:
              summary: No replica leads queue orphan.
              description: A sidecar competes for the Lease only while it has workers. Check them, and RBAC.
      - {alertname: CachesvcQueueStalled, eval_time: 5m}
      - alertname: CachesvcQueueStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, queue: stuck}
            exp_annotations:
              summary: Keys wait in queue stuck, and no claim ends.
              description: Its workers are gone, or all are stuck.

  - name: a queue alerts when most keys wait long or fail, or one claim never ends
    interval: 1m
    input_series:
      - {series: 'cachesvc_queue_wait_seconds_bucket{queue="slow", le="30"}', values: 0+1x30}
      - {series: 'cachesvc_queue_wait_seconds_bucket{queue="slow", le="300"}', values: 0+10x30}
      - {series: 'cachesvc_queue_wait_seconds_bucket{queue="slow", le="+Inf"}', values: 0+10x30}
      - {series: 'cachesvc_queue_wait_seconds_bucket{queue="quick", le="30"}', values: 0+9x30}
      - {series: 'cachesvc_queue_wait_seconds_bucket{queue="quick", le="300"}', values: 0+10x30}
      - {series: 'cachesvc_queue_wait_seconds_bucket{queue="quick", le="+Inf"}', values: 0+10x30}
      - {series: 'cachesvc_queue_claims_total{queue="bad", outcome="success"}', values: 0+10x30}
      - {series: 'cachesvc_queue_claims_total{queue="bad", outcome="error"}', values: 0+20x30}
      - {series: 'cachesvc_queue_claims_total{queue="bad", outcome="expired"}', values: 0+10x30}
      - {series: 'cachesvc_queue_claims_total{queue="good", outcome="requeue"}', values: 0+30x30}
      - {series: 'cachesvc_queue_claims_total{queue="good", outcome="error"}', values: 0+10x30}
      - {series: 'cachesvc_queue_oldest_claim_seconds{queue="held"}', values: 0+60x30}
      - {series: 'cachesvc_queue_oldest_claim_seconds{queue="good"}', values: 100x30}
    alert_rule_test:
      - {alertname: CachesvcQueueSlow, eval_time: 10m}
      - alertname: CachesvcQueueSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: slow}
            exp_annotations:
              summary: Most keys of queue slow wait over 30 s for a worker.
              description: Add workers, or use a predicate to have fewer triggers.
      - {alertname: CachesvcQueueFailing, eval_time: 10m}
      - alertname: CachesvcQueueFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, queue: bad}
            exp_annotations:
              summary: 75% of the claims of queue bad fail or expire.
              description: "`cachesvc status` shows the worst keys, with their errors."
      - {alertname: CachesvcQueueClaimStuck, eval_time: 14m}
      - alertname: CachesvcQueueClaimStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, queue: held}
            exp_annotations:
              summary: A claim of queue held has been open for 16m 0s.
              description: A worker renews it and never finishes, so that key gets no other work.
