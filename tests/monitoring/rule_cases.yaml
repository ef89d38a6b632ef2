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
              summary: A required informer has never synced, so the pod is not ready.
              description: /readyz names it, and says why.
