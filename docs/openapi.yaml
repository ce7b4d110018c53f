openapi: 3.1.0
info:
  title: ebbgate admin API
  version: "1"
  description: api.md explains the responses. Requests over TCP need the token, and requests over the admin socket do not.
security:
  - {}
  - token: []
paths:
  /v1/status:
    get:
      operationId: status
      summary: Get the gateway's status
      responses:
        "200":
          description: A snapshot of the gateway.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/events:
    get:
      operationId: events
      summary: Stream recent and future events
      parameters:
        - $ref: "#/components/parameters/since"
        - $ref: "#/components/parameters/request"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/follow"
      responses:
        "200":
          description: Server-sent events, each with an Event as its data.
          content: {text/event-stream: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/drains/{target}:
    put:
      operationId: drain
      summary: Drain a target in every pool
      parameters:
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/timeout"
        - $ref: "#/components/parameters/force"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/for"
        - $ref: "#/components/parameters/local"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The progress of the operation.
          content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: drainProgress
      summary: Get the progress of a drain or a removal
      parameters:
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/inPool"
        - $ref: "#/components/parameters/local"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The progress of the operation.
          content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: undrain
      summary: Cancel a drain
      parameters:
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/local"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: Whether the upstream is ready for requests.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/upstreams/{target}:
    get:
      operationId: readiness
      summary: Get the readiness of an upstream
      parameters:
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/inPool"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: Whether the upstream is ready for requests.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/upstreams/{target}:
    put:
      operationId: add
      summary: Add a member
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/weight"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: Whether the upstream is ready for requests.
          content: {application/json: {schema: {$ref: "#/components/schemas/Readiness"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: remove
      summary: Remove a member
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/timeout"
        - $ref: "#/components/parameters/force"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/for"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The progress of the operation.
          content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/deploys:
    post:
      operationId: deploy
      summary: Replace the pool's members
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/upstream"
        - $ref: "#/components/parameters/canary"
        - $ref: "#/components/parameters/bake"
        - $ref: "#/components/parameters/latencyRatio"
        - $ref: "#/components/parameters/latencyMargin"
        - $ref: "#/components/parameters/clientErrorMargin"
        - $ref: "#/components/parameters/keepPrevious"
        - $ref: "#/components/parameters/purgeAssets"
        - $ref: "#/components/parameters/healthTimeout"
        - $ref: "#/components/parameters/timeout"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The current state of the deploy.
          content: {application/json: {schema: {$ref: "#/components/schemas/DeployProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/deploys/{id}:
    get:
      operationId: deployProgress
      summary: Get the progress of a deploy or a rollback
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The current state of the deploy.
          content: {application/json: {schema: {$ref: "#/components/schemas/DeployProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/promote:
    post:
      operationId: promote
      summary: End the bake of the pool's canary, and shift all traffic to the new set
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The current state of the deploy.
          content: {application/json: {schema: {$ref: "#/components/schemas/DeployProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/rollback:
    post:
      operationId: rollback
      summary: Undo the pool's last deploy
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/healthTimeout"
        - $ref: "#/components/parameters/timeout"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The current state of the deploy.
          content: {application/json: {schema: {$ref: "#/components/schemas/DeployProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/pause:
    put:
      operationId: pause
      summary: Queue the pool's new requests
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/max"
        - $ref: "#/components/parameters/reason"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The current state of the pause.
          content: {application/json: {schema: {$ref: "#/components/schemas/PauseProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: pauseProgress
      summary: Get the progress of a pause
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/wait"
      responses:
        "200":
          description: The current state of the pause.
          content: {application/json: {schema: {$ref: "#/components/schemas/PauseProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: resume
      summary: End a pause
      parameters:
        - $ref: "#/components/parameters/pool"
      responses:
        "200":
          description: The current state of the pause.
          content: {application/json: {schema: {$ref: "#/components/schemas/PauseProgress"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pools/{pool}/rolls/{roll}:
    put:
      operationId: claimRoll
      summary: Acquire or renew a 15-second lease that excludes deploys and other rolling restarts from the pool
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/roll"
      responses:
        "200":
          description: The lease, new or renewed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Roll"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: releaseRoll
      summary: Release a rolling restart's lease
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/roll"
      responses:
        "200":
          description: The released lease.
          content: {application/json: {schema: {$ref: "#/components/schemas/Roll"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/fleet/members/{member}:
    delete:
      operationId: forget
      summary: Remove an unresponsive member from the fleet
      parameters:
        - $ref: "#/components/parameters/member"
      responses:
        "200":
          description: The gateway that is no longer a member.
          content: {application/json: {schema: {$ref: "#/components/schemas/Forgotten"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/upgrade:
    post:
      operationId: upgrade
      summary: Switch to the binary and config on disk
      parameters:
        - $ref: "#/components/parameters/fileWins"
      responses:
        "200":
          description: The new generation.
          content: {application/json: {schema: {$ref: "#/components/schemas/Upgraded"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/stop:
    post:
      operationId: stop
      summary: Shut down gracefully
      responses:
        "200":
          description: The numbers of aborted requests and killed generations.
          content: {application/json: {schema: {$ref: "#/components/schemas/Stopped"}}}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  responses:
    Problem:
      description: A problem document (RFC 9457). Its detail field describes the error and how to fix it.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  parameters:
    target:
      name: target
      in: path
      required: true
      description: An address. A drain also accepts a host. Percent-encode any slashes.
      schema: {type: string}
    pool:
      name: pool
      in: path
      required: true
      description: The pool's name.
      schema: {type: string}
    roll:
      name: roll
      in: path
      required: true
      description: An id of up to 64 bytes that the client chooses for the rolling restart.
      schema: {type: string}
    id:
      name: id
      in: path
      required: true
      description: The deploy's id.
      schema: {type: integer}
    member:
      name: member
      in: path
      required: true
      description: The gateway's name in its fleet.
      schema: {type: string}
    local:
      name: local
      in: query
      description: In a fleet, apply the drain to this gateway only. This works without etcd.
      schema: {type: boolean}
    inPool:
      name: pool
      in: query
      description: Restrict the response to this pool, or to a removal from it.
      schema: {type: string}
    wait:
      name: wait
      in: query
      description: true, false or a duration such as 10s. The default is false for a GET, and true otherwise.
      schema: {type: string}
    timeout:
      name: timeout
      in: query
      description: The duration after which in-flight requests are aborted. The default is the pool's drain_timeout.
      schema: {type: string}
    force:
      name: force
      in: query
      description: Proceed even if the target is the last ready upstream of a pool, or is not in any pool.
      schema: {type: boolean}
    fileWins:
      name: force
      in: query
      description: Use the config file's upstreams even where they conflict with those set through the API.
      schema: {type: boolean}
    reason:
      name: reason
      in: query
      description: A note of up to 1000 bytes, which is shown in the gateway's status.
      schema: {type: string}
    for:
      name: for
      in: query
      description: The duration after which the drain is canceled automatically. It is an error for a removal.
      schema: {type: string}
    weight:
      name: weight
      in: query
      description: The member's weight, from 1 to 1000.
      schema: {type: integer}
    upstream:
      name: upstream
      in: query
      required: true
      description: An address of the new set. Repeat the parameter for each address.
      schema: {type: array, items: {type: string}}
    canary:
      name: canary
      in: query
      description: The percentage of requests for the new set, below 100. A value above 0 requires bake. With 0, only clients that open preview_url get the new set.
      schema: {type: number}
    bake:
      name: bake
      in: query
      description: The duration of the canary. Without it, a canary of 0 lasts until a promotion or a rollback.
      schema: {type: string}
    latencyRatio:
      name: latency_ratio
      in: query
      description: The factor, at least 1, by which the canary's latency may exceed the old set's.
      schema: {type: number}
    latencyMargin:
      name: latency_margin
      in: query
      description: The duration by which the canary's latency may exceed the old set's, whatever the ratio is.
      schema: {type: string}
    clientErrorMargin:
      name: client_error_margin
      in: query
      description: The percentage points, above 0 and at most 100, by which the canary's share of 4xx may exceed the old set's.
      schema: {type: number}
    keepPrevious:
      name: keep_previous
      in: query
      description: Keep the old set on standby, for asset misses and a rollback.
      schema: {type: boolean}
    purgeAssets:
      name: purge_assets
      in: query
      description: Drop the pool's retained assets when the traffic shifts.
      schema: {type: boolean}
    healthTimeout:
      name: health_timeout
      in: query
      description: How long to wait for the new set to become healthy. The default is 2m.
      schema: {type: string}
    max:
      name: max
      in: query
      description: The duration after which the pool resumes automatically. The default is 60s.
      schema: {type: string}
    since:
      name: since
      in: query
      description: Return only the events that are newer than this duration.
      schema: {type: string}
    request:
      name: request
      in: query
      description: Return only the failure of the request with this X-Request-Id.
      schema: {type: string}
    after:
      name: after
      in: query
      description: Return only the events with a higher id. The Last-Event-ID header has the same effect.
      schema: {type: integer}
    follow:
      name: follow
      in: query
      description: Continue with new events after the history. The default is true.
      schema: {type: boolean}
  schemas:
    Addresses:
      type: object
      required: [admin_socket, listeners]
      properties:
        admin: {type: string}
        admin_socket: {type: string}
        listeners: {type: array, items: {type: string}}
        monitor: {type: string}
    Canary:
      type: object
      required: [bake_seconds, new, old, percent]
      properties:
        bake_seconds: {type: number}
        new: {$ref: "#/components/schemas/Figures"}
        old: {$ref: "#/components/schemas/Figures"}
        percent: {type: number}
        preview_token: {type: string, description: The secret in the link of a canary of 0 percent.}
        thresholds: {$ref: "#/components/schemas/Thresholds"}
        verdict: {type: string, enum: [passed, promoted, worse, too_few, unhealthy]}
    Certificate:
      type: object
      required: [names, source]
      properties:
        expires: {type: string, format: date-time}
        names: {type: array, items: {type: string}}
        source: {type: string}
    Counts:
      type: object
      required: [duration_sum_us, held]
      properties:
        assets: {type: object, additionalProperties: {type: integer}}
        duration_sum_us: {type: integer}
        durations: {type: object, additionalProperties: {type: integer}}
        errors: {type: object, additionalProperties: {type: integer}}
        held: {type: integer}
        retries: {type: object, additionalProperties: {type: integer}}
        statuses: {type: object, additionalProperties: {type: integer}}
    DeployProgress:
      type: object
      required: [drain_timeout_seconds, health_timeout_seconds, id, in_flight, new, old, phase, pool, safe_to_stop, shifted, since, start]
      properties:
        canary: {$ref: "#/components/schemas/Canary"}
        conductor: {type: string}
        drain_timeout_seconds: {type: number}
        drained: {$ref: "#/components/schemas/Outcome"}
        former_standby: {type: array, items: {type: string}, description: The upstreams that were on standby until this deploy drained them.}
        health_timeout_seconds: {type: number}
        id: {type: integer}
        in_flight: {type: integer}
        inherited: {type: array, items: {type: string}, description: Set if this deploy repeats an earlier one. It lists the upstreams that the earlier deploy removed.}
        keep_previous: {type: boolean}
        new: {type: array, items: {type: string}}
        old: {type: array, items: {type: string}}
        phase: {type: string, enum: [checking, baking, draining, reverting, done, failed]}
        pool: {type: string}
        preview_url: {type: string, description: The link of a canary of 0 percent.}
        promoted: {type: boolean, description: A promotion was requested.}
        purge_assets: {type: boolean}
        reason: {type: string}
        safe_to_stop: {type: boolean, description: The deploy has finished and nothing uses the removed upstreams. Check it before you stop them. It is false while standby is present.}
        shifted: {type: boolean}
        since: {type: string, format: date-time}
        standby: {type: array, items: {type: string}, description: The upstreams that this deploy left on standby. Keep them running.}
        start: {type: string, format: date-time}
        stoppable: {type: array, items: {type: string}, description: The removed upstreams that are not on standby. It is absent until all of them are safe to stop.}
        unconfirmed_by: {type: array, items: {type: string}}
        undoes: {type: integer}
        undone_by: {type: integer}
        until: {type: string, format: date-time}
        used_by: {type: array, items: {$ref: "#/components/schemas/Usage"}}
        waiting_for: {type: array, items: {type: string}}
    Event:
      type: object
      required: [id, kind, message, time]
      properties:
        id: {type: integer}
        kind: {type: string}
        message: {type: string}
        request_id: {type: string}
        time: {type: string, format: date-time}
    Figures:
      type: object
      required: [failed, p50_seconds, p99_seconds, requests, unanswered]
      properties:
        assets: {$ref: "#/components/schemas/RecoveredAssets"}
        client_errors: {type: integer}
        failed: {type: integer}
        p50_seconds: {type: number}
        p99_seconds: {type: number}
        requests: {type: integer}
        unanswered: {type: integer}
    FleetStatus:
      type: object
      required: [member, members, name]
      properties:
        error: {type: string}
        member: {type: string}
        members: {type: array, items: {$ref: "#/components/schemas/MemberStatus"}}
        name: {type: string}
    Forgotten:
      type: object
      required: [member]
      properties:
        member: {type: string}
    Generation:
      type: object
      required: [connections, generation, pid, requests, state, tunnels, version]
      properties:
        connections: {type: integer}
        generation: {type: integer}
        io: {$ref: "#/components/schemas/IOStatus"}
        pid: {type: integer}
        remaining: {type: array, items: {$ref: "#/components/schemas/RemainingConns"}, description: Why a retired generation is still running.}
        replay_space_used: {type: integer}
        requests: {type: integer}
        started: {type: string, format: date-time}
        state: {type: string}
        tunnels: {type: integer}
        version: {type: string}
    IOStatus:
      type: object
      description: A generation's back end for socket I/O. Earlier ebbgate versions do not report it.
      required: [backend, reason]
      properties:
        backend: {type: string, enum: [io_uring, epoll, kqueue]}
        reason: {type: string, description: Explains the choice of the back end to an operator.}
    RemainingConns:
      type: object
      required: [connections, description, reason]
      properties:
        connections: {type: integer}
        description: {type: string, description: Explains the reason to an operator.}
        reason: {type: string, description: "One of the reasons that operations.md lists, such as fips_mode."}
    MemberStatus:
      type: object
      required: [generation, in_flight, name, state, version]
      properties:
        generation: {type: integer}
        in_flight: {type: integer}
        io: {$ref: "#/components/schemas/IOStatus"}
        name: {type: string}
        state: {type: string, enum: [current, behind, silent]}
        version: {type: string}
    OnDisk:
      type: object
      required: [changed, path]
      properties:
        changed: {type: boolean}
        path: {type: string}
    Outcome:
      type: object
      required: [cut, finished, killed, reconnected, took_seconds]
      properties:
        assets: {$ref: "#/components/schemas/RecoveredAssets"}
        cut: {type: integer}
        finished: {type: integer}
        killed: {type: integer}
        reconnected: {type: integer}
        retried: {type: integer}
        took_seconds: {type: number}
    PauseProgress:
      type: object
      required: [done, held, in_flight, paused, pool]
      properties:
        done: {type: boolean}
        expired_at: {type: string, format: date-time, description: "In the response to a resume: the pause had already expired at this time."}
        held: {type: integer}
        in_flight: {type: integer}
        number: {type: integer}
        owner: {type: string, description: "Set to roll if a rolling restart owns the operation."}
        paused: {type: boolean}
        pool: {type: string}
        previous_expired_at: {type: string, format: date-time, description: The pause before this one expired at this time without a resume.}
        reason: {type: string}
        start: {type: string, format: date-time}
        unconfirmed_by: {type: array, items: {type: string}}
        until: {type: string, format: date-time}
        waiting_for: {type: array, items: {type: string}}
    Roll:
      type: object
      required: [id, pool]
      properties:
        id: {type: string}
        pool: {type: string}
        until: {type: string, format: date-time}
    Discovery:
      type: object
      required: [source]
      properties:
        answered: {type: string, format: date-time}
        problem: {type: string}
        source: {type: string}
    PoolStatus:
      type: object
      required: [held, name, upstreams]
      properties:
        discovery: {$ref: "#/components/schemas/Discovery"}
        held: {type: integer}
        name: {type: string}
        upstreams: {type: array, items: {$ref: "#/components/schemas/UpstreamStatus"}}
    Problem:
      type: object
      required: [detail, status, title]
      properties:
        detail: {type: string}
        indeterminate: {type: boolean, description: The operation may have been stored despite the error. It is safe to repeat.}
        status: {type: integer}
        title: {type: string}
    Progress:
      type: object
      required: [cut, deadline, done, finished, in_flight, killed, number, pools, reconnected, safe_to_stop, start, target, took_seconds]
      properties:
        absolute: {type: boolean, description: The target was written with a trailing dot.}
        assets: {$ref: "#/components/schemas/RecoveredAssets"}
        cut: {type: integer}
        deadline: {type: string, format: date-time}
        discovered: {type: boolean, description: The drain ends when its target is deregistered from service discovery.}
        done: {type: boolean}
        finished: {type: integer}
        in_flight: {type: integer}
        killed: {type: integer}
        local: {type: boolean}
        member: {type: string}
        number: {type: integer}
        owner: {type: string, description: "Set to roll if a rolling restart owns the operation."}
        pool: {type: string}
        pools: {type: array, items: {type: string}}
        reason: {type: string}
        reconnected: {type: integer}
        resolved: {type: array, items: {type: string}, description: The IP addresses that a removed host name had.}
        retried: {type: integer}
        safe_to_stop: {type: boolean, description: The operation is complete and no pool uses the server. Check it before you stop the upstream.}
        start: {type: string, format: date-time}
        target: {type: string}
        took_seconds: {type: number}
        unconfirmed_by: {type: array, items: {type: string}}
        until: {type: string, format: date-time}
        used_by: {type: array, items: {$ref: "#/components/schemas/Usage"}}
        waiting_for: {type: array, items: {type: string}}
    Readiness:
      type: object
      required: [pools, ready, target]
      properties:
        pools: {type: array, items: {type: string}}
        ready: {type: boolean}
        reason: {type: string}
        target: {type: string}
    RecoveredAssets:
      type: object
      required: [from_copy, from_other_release]
      properties:
        from_copy: {type: integer}
        from_other_release: {type: integer}
    Status:
      type: object
      required: [addresses, binary, deploys, generation, generations, orders, pauses, pid, pools, state_dir, stopping, version]
      properties:
        addresses: {$ref: "#/components/schemas/Addresses"}
        binary: {$ref: "#/components/schemas/OnDisk"}
        certificates: {type: array, items: {$ref: "#/components/schemas/Certificate"}}
        config: {$ref: "#/components/schemas/OnDisk"}
        deploys: {type: array, items: {$ref: "#/components/schemas/DeployProgress"}}
        failed_upgrade: {$ref: "#/components/schemas/UpgradeFailure"}
        fleet: {$ref: "#/components/schemas/FleetStatus"}
        generation: {type: integer}
        generations: {type: array, items: {$ref: "#/components/schemas/Generation"}}
        orders: {type: array, items: {$ref: "#/components/schemas/Progress"}}
        pauses: {type: array, items: {$ref: "#/components/schemas/PauseProgress"}}
        pid: {type: integer}
        pools: {type: array, items: {$ref: "#/components/schemas/PoolStatus"}}
        state_dir: {type: string}
        stopping: {type: boolean}
        traffic: {type: object, additionalProperties: {$ref: "#/components/schemas/Counts"}}
        version: {type: string}
    Stopped:
      type: object
      required: [cut, killed]
      properties:
        cut: {type: integer}
        killed: {type: integer}
    Thresholds:
      type: object
      description: The thresholds that the deploy request set. An absent one has its default.
      properties:
        client_error_margin: {type: number}
        latency_margin_seconds: {type: number}
        latency_ratio: {type: number}
    UpgradeFailure:
      type: object
      required: [reason, time]
      properties:
        reason: {type: string}
        time: {type: string, format: date-time}
    Upgraded:
      type: object
      required: [generation, moved, pid, previous_version, remaining, took_seconds, version]
      properties:
        generation: {type: integer}
        moved: {type: integer}
        pid: {type: integer}
        previous_version: {type: string}
        remaining: {type: integer}
        took_seconds: {type: number}
        version: {type: string}
    Usage:
      type: object
      required: [pool, target, upstream]
      properties:
        generation: {type: integer, description: Set if an older generation has the requests.}
        pool: {type: string}
        standby: {type: boolean, description: The server is on standby in the pool.}
        target: {type: string, description: The address that was drained or removed.}
        upstream: {type: string, description: The server's address in the pool.}
    UpstreamStatus:
      type: object
      required: [address, idle, in_flight, member, state]
      properties:
        address: {type: string}
        idle: {type: integer}
        in_flight: {type: integer}
        member: {type: string}
        reason: {type: string}
        since: {type: string, format: date-time}
        standby: {type: boolean, description: The upstream is on standby. Its state is standby only while it is healthy.}
        state: {type: string}
        unverified: {type: boolean, description: The upstream is ready only because its pool has no health checks. Nothing has connected to it yet.}
        weight: {type: integer}
