apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cachesvc
spec:
  # No rule needs a particular target label, so they work under any scrape configuration.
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

        # Live reads are meant to be forwarded, and do not count.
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
            summary: A required informer has never synced or is oversized.
            description: /readyz names it, and says why.
        - alert: CachesvcInformerLagging
          expr: cachesvc_informer_lag_seconds > 10
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} is {{ $value | humanizeDuration }} behind the apiserver.
            description: Its events arrive late. Check the apiserver's load, and the sidecar's CPU.
        - alert: CachesvcInformerMismatch
          expr: increase(cachesvc_informer_mismatches_total[1h]) > 0
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} differed from the apiserver, and was repaired.
            description: An event was lost on its way. The log names the objects.
        - alert: CachesvcInformerOversized
          expr: cachesvc_informer_state{state="oversized"} == 1
          labels:
            severity: warning
          annotations:
            summary: Informer {{ $labels.id }} does not fit in maxMemory, so its reads are forwarded.
            description: Narrow its entry, set metadataOnly, or raise the memory limit.
        # Memory close to maxMemory is normal: histories use what the stores leave.
        - alert: CachesvcMemoryOverBudget
          expr: process_resident_memory_bytes > (cachesvc_memory_limit_bytes > 0)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: The sidecar uses {{ $value | humanize1024 }}B, which is more than maxMemory.
            description: It may be killed. `cachesvc status` shows where the memory is.
        # A few are normal, such as those that ask for a live answer.
        - alert: CachesvcWatchesForwarded
          expr: cachesvc_forwarded_watches > 10
          for: 30m
          labels:
            severity: warning
          annotations:
            summary: The apiserver serves {{ $value }} of this sidecar's watches.
            description: /cachesvc/v1/watchers lists each, with the reason.
        # Across a controller's replicas, which differ in these two labels.
        - alert: CachesvcQueueLeaderless
          expr: max without (instance, pod) (cachesvc_queue_leader) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: No replica leads queue {{ $labels.queue }}.
            description: A sidecar competes for the Lease only while it has workers. Check them, and RBAC.
        - alert: CachesvcQueueStalled
          expr: |
            cachesvc_queue_depth > 0 and cachesvc_queue_leader == 1
            unless sum without (outcome) (rate(cachesvc_queue_claims_total[5m])) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: Keys wait in queue {{ $labels.queue }}, and no claim ends.
            description: Its workers are gone, or all are stuck.
        - alert: CachesvcQueueSlow
          expr: histogram_quantile(0.5, rate(cachesvc_queue_wait_seconds_bucket[5m])) > 30
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Most keys of queue {{ $labels.queue }} wait over 30 s for a worker.
            description: Add workers, or use a predicate to have fewer triggers.
        - alert: CachesvcQueueFailing
          expr: |
            sum without (outcome) (rate(cachesvc_queue_claims_total{outcome=~"error|expired"}[15m]))
            / sum without (outcome) (rate(cachesvc_queue_claims_total[15m])) > 0.5
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $value | humanizePercentage }} of the claims of queue {{ $labels.queue }} fail or expire."
            description: "`cachesvc status` shows the worst keys, with their errors."
        - alert: CachesvcQueueClaimStuck
          expr: cachesvc_queue_oldest_claim_seconds > 900
          labels:
            severity: warning
          annotations:
            summary: A claim of queue {{ $labels.queue }} has been open for {{ $value | humanizeDuration }}.
            description: A worker renews it and never finishes, so that key gets no other work.
