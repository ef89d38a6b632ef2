apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cachesvc
spec:
  # No rule names a target's labels, so they work under any scrape configuration.
  groups:
    - name: cachesvc
      rules:
        - record: instance_result:cachesvc_reads:rate5m
          expr: sum without (group, version, resource, verb, reason) (rate(cachesvc_reads_total[5m]))
        - record: instance:cachesvc_cacheable_reads:rate5m
          expr: sum without (result) (instance_result:cachesvc_reads:rate5m{result=~"hit|miss"})
        # The `or` gives 0 to a sidecar that has never had a hit. An idle one has no ratio.
        - record: instance:cachesvc_hit_ratio:rate5m
          expr: |
            (
              sum without (result) (instance_result:cachesvc_reads:rate5m{result="hit"})
              or 0 * instance:cachesvc_cacheable_reads:rate5m
            )
            / (instance:cachesvc_cacheable_reads:rate5m > 0)

        # Below one read a second, misses cost the apiserver too little to matter.
        - alert: CachesvcHitRatioLow
          expr: instance:cachesvc_hit_ratio:rate5m < 0.8 and instance:cachesvc_cacheable_reads:rate5m > 1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Only {{ $value | humanizePercentage }} of reads come from the cache.
            description: "`cachesvc status` lists the top misses, each with its cure."
        # A healthy watch is heard from, or reopened, within 90 s. Reads leave the cache at 5 minutes.
        - alert: CachesvcInformerStale
          expr: |
            cachesvc_informer_age_seconds > 180
            unless ignoring (state) cachesvc_informer_state{state=~"forbidden|missing"} == 1
          for: 1m
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} has not heard from the apiserver for {{ $value | humanizeDuration }}.
            description: Its answers are that old, and stop at maxStaleness. `cachesvc status` shows its error.
        - alert: CachesvcInformerForbidden
          expr: cachesvc_informer_state{state="forbidden"} == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} may not list or watch {{ $labels.resource }}.
            description: Grant the roles that `cachesvc rbac` prints.
        - alert: CachesvcInformerMissing
          expr: |
            cachesvc_informer_state{state="missing"} == 1
            and ignoring (state) cachesvc_informer_required == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: The apiserver does not serve {{ $labels.resource }} at {{ $labels.version }}.
            description: Install its CRD, name a version that is served, or mark the entry optional.
        - alert: CachesvcRelistStorm
          expr: increase(cachesvc_informer_relists_total[15m]) > 5
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} keeps listing all its objects again.
            description: Its watch is cut, and its version expires before it resumes. The log gives the cause.
        - alert: CachesvcWatchersDropped
          expr: increase(cachesvc_informer_dropped_watchers_total[15m]) > 0
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} has cut off a watcher that fell behind.
            description: A client reads its watch more slowly than events arrive.
        - alert: CachesvcConfigInvalid
          expr: cachesvc_config_valid == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The config file is bad, and the sidecar runs on the last good one.
            description: It will fail at its next start. The log names the key.
        - alert: CachesvcNotReady
          expr: cachesvc_ready == 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A required informer has never synced, so the pod is not ready.
            description: /readyz names it, and says why.
