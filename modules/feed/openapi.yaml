openapi: 3.1.0
info:
  title: moontail change feed
  version: "1"
  description: >
    The committed changes of a database, in commit order and at least once. A success is `{data, meta}` and a
    failure is `{errors}`. Unknown fields and query parameters are refused.
security:
  - token: []
paths:
  /api/v1/cdc/events:
    parameters: [{$ref: "#/components/parameters/Site"}]
    get:
      operationId: readEvents
      summary: Read a page of events
      description: Needs `cdc:subscribe`. A key for some collections gets only those.
      parameters:
        - name: cursor
          in: query
          description: Read after this. By default, from the subscription's checkpoint or the oldest retained event.
          schema: {$ref: "#/components/schemas/Cursor"}
        - name: collections
          in: query
          description: Names, separated by commas. Not with `subscription`.
          schema: {type: string}
        - name: operations
          in: query
          description: Of create, update and delete, separated by commas. Not with `subscription`.
          schema: {type: string, pattern: "^( *(create|update|delete)(, *(create|update|delete))*)?$"}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 100}}
        - name: wait
          in: query
          description: Seconds to hold an empty read; more than 25 means 25. It is answered as soon as an event arrives.
          schema: {type: integer, minimum: 0, maximum: 1000000000, default: 0}
        - name: subscription
          in: query
          description: The id of a subscription, whose filter, mode and checkpoint are used.
          schema: {type: string}
      responses:
        "200":
          description: The page.
          content:
            application/json:
              schema:
                type: object
                required: [data, meta]
                properties:
                  data: {type: array, maxItems: 500, items: {$ref: "#/components/schemas/Envelope"}}
                  meta:
                    type: object
                    required: [nextCursor, hasMore]
                    properties:
                      nextCursor: {$ref: "#/components/schemas/Cursor"}
                      hasMore: {type: boolean}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/status:
    parameters: [{$ref: "#/components/parameters/Site"}]
    get:
      operationId: getStatus
      summary: The site's collections and source, and what the key may do
      parameters:
        - name: since
          in: query
          description: Count the events after this, such as the `latestCursor` of the last call.
          schema: {$ref: "#/components/schemas/Cursor"}
      responses:
        "200":
          description: The status.
          content:
            application/json:
              schema:
                type: object
                required: [data, meta]
                properties: {data: {$ref: "#/components/schemas/Status"}, meta: {type: object}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "410": {$ref: "#/components/responses/Gone"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions:
    parameters: [{$ref: "#/components/parameters/Site"}]
    get:
      operationId: listSubscriptions
      summary: List the site's subscriptions, and the feed's sinks
      responses:
        "200": {$ref: "#/components/responses/Subscriptions"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/Unavailable"}
    post:
      operationId: createSubscription
      summary: Create a subscription
      description: The key must be able to read its collections. A site has at most 50.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewSubscription"}}}
      responses:
        "201":
          description: The new subscription.
          content: {application/json: {schema: {$ref: "#/components/schemas/OneSubscription"}}}
          links:
            read: {operationId: getSubscription, parameters: {id: "$response.body#/data/id"}}
            update: {operationId: updateSubscription, parameters: {id: "$response.body#/data/id"}}
            delete: {operationId: deleteSubscription, parameters: {id: "$response.body#/data/id"}}
            dispatch: {operationId: dispatchSubscription, parameters: {id: "$response.body#/data/id"}}
            backfill: {operationId: requestBackfill, parameters: {id: "$response.body#/data/id"}}
            cancel: {operationId: cancelBackfill, parameters: {id: "$response.body#/data/id"}}
            accept: {operationId: acceptCollections, parameters: {id: "$response.body#/data/id"}}
            deliveries: {operationId: listDeliveries, parameters: {id: "$response.body#/data/id"}}
            ack:
              operationId: ackSubscription
              parameters: {id: "$response.body#/data/id"}
              requestBody: {cursor: "$response.body#/data/cursor"}
            replay:
              operationId: replaySubscription
              parameters: {id: "$response.body#/data/id"}
              requestBody: {cursor: "$response.body#/data/cursor"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    get:
      operationId: getSubscription
      summary: Read a subscription, with its lag
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
    patch:
      operationId: updateSubscription
      summary: Rename, refilter, pause or resume a subscription
      description: Of an extension, only `status` can be set.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SubscriptionChanges"}}}
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: deleteSubscription
      summary: Delete a subscription, its checkpoint and its deliveries
      responses:
        "200": {$ref: "#/components/responses/Deleted"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}/ack:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    post:
      operationId: ackSubscription
      summary: Move a pull subscription's checkpoint forward
      description: Needs `cdc:subscribe` on all its collections. The checkpoint is durable before the answer.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Ack"}}}
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}/replay:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    post:
      operationId: replaySubscription
      summary: Move the checkpoint to a cursor or a time, and make the subscription active
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Replay"}}}
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}/backfill:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    post:
      operationId: requestBackfill
      summary: Send the existing rows again, and make the subscription active
      description: >-
        Each collection gets a truncate, and then its rows as `items.create`. The key must be able to read them. A stale
        subscription must take all its collections.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SomeCollections"}}}
      responses:
        "202": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: cancelBackfill
      summary: Give up the backfills that are due or running
      description: A collection that this leaves incomplete is listed in `needsBackfill`.
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}/accept:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    post:
      operationId: acceptCollections
      summary: Take collections off `needsBackfill` without one
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SomeCollections"}}}
      responses:
        "200": {$ref: "#/components/responses/Subscription"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}/dispatch:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    post:
      operationId: dispatchSubscription
      summary: Try to deliver now, without waiting out the backoff
      responses:
        "202": {$ref: "#/components/responses/Dispatched"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/cdc/subscriptions/{id}/deliveries:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    get:
      operationId: listDeliveries
      summary: List delivery attempts, newest first
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 200, default: 50}}
        - {name: page, in: query, schema: {type: integer, minimum: 1, maximum: 1000000000, default: 1}}
      responses:
        "200": {$ref: "#/components/responses/Deliveries"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/webhooks:
    parameters: [{$ref: "#/components/parameters/Site"}]
    get:
      operationId: listWebhooks
      summary: List the site's webhooks
      responses:
        "200": {$ref: "#/components/responses/Webhooks"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/Unavailable"}
    post:
      operationId: createWebhook
      summary: Create a webhook
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewWebhook"}}}
      responses:
        "201": {$ref: "#/components/responses/Webhook"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /api/v1/webhooks/{id}:
    parameters: [{$ref: "#/components/parameters/Site"}, {$ref: "#/components/parameters/Id"}]
    get:
      operationId: getWebhook
      summary: Read a webhook
      responses:
        "200": {$ref: "#/components/responses/Webhook"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
    patch:
      operationId: updateWebhook
      summary: Change a webhook
      description: To set `url` or `headers`, the key must be able to read all that is sent to the webhook.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/WebhookChanges"}}}
      responses:
        "200": {$ref: "#/components/responses/Webhook"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: deleteWebhook
      summary: Delete a webhook that no subscription uses
      responses:
        "200": {$ref: "#/components/responses/Deleted"}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the host is ready
      security: []
      responses:
        "200": {$ref: "#/components/responses/Health"}
        "503": {$ref: "#/components/responses/Health"}
  /metrics:
    get:
      operationId: getMetrics
      summary: Prometheus metrics
      description: Unless the server listens on loopback, it needs a token that manages every site of the server.
      security: [{}, {token: []}]
      responses:
        "200":
          description: The text format.
          content: {text/plain: {schema: {type: string}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
  /openapi.yaml:
    get:
      operationId: getOpenApi
      summary: This document
      security: []
      responses:
        "200":
          description: The document.
          content: {application/yaml: {}}
webhooks:
  events:
    post:
      operationId: receiveEvents
      summary: A batch of events, sent to a subscription's webhook
      security: []
      parameters:
        - name: X-LumiBase-Signature
          in: header
          required: true
          description: "`t=<unix seconds>,v1=<hex HMAC-SHA256 of '<t>.<body>' under the secret>`"
          schema: {type: string}
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [events, subscription]
              properties:
                events: {type: array, minItems: 1, maxItems: 100, items: {$ref: "#/components/schemas/Envelope"}}
                subscription:
                  type: object
                  required: [id, name]
                  properties: {id: {type: string}, name: {type: string}}
      responses:
        2XX: {description: "Within 30 seconds, this accepts the batch. Anything else is retried."}
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: One of the feed's `api_keys`. A route needs `cdc:manage` unless it says otherwise.
  parameters:
    Site:
      name: X-Lumi-Site
      in: header
      required: true
      description: The site. The operator's key may name any, or `*` for all of them at once.
      schema: {type: string, minLength: 1, maxLength: 255}
    Id: {name: id, in: path, required: true, schema: {type: string}}
  responses:
    Subscription:
      description: The subscription.
      content: {application/json: {schema: {$ref: "#/components/schemas/OneSubscription"}}}
    Subscriptions:
      description: The subscriptions, oldest first.
      content:
        application/json:
          schema:
            type: object
            required: [data, meta]
            properties:
              data: {type: array, items: {$ref: "#/components/schemas/Subscription"}}
              meta: {$ref: "#/components/schemas/Total"}
    Deliveries:
      description: One page of the attempts.
      content:
        application/json:
          schema:
            type: object
            required: [data, meta]
            properties:
              data: {type: array, items: {$ref: "#/components/schemas/Delivery"}}
              meta: {$ref: "#/components/schemas/Total"}
    Webhook:
      description: The webhook, without its secret.
      content:
        application/json:
          schema:
            type: object
            required: [data, meta]
            properties:
              data: {$ref: "#/components/schemas/Webhook"}
              meta: {type: object}
    Webhooks:
      description: The webhooks, oldest first.
      content:
        application/json:
          schema:
            type: object
            required: [data, meta]
            properties:
              data: {type: array, items: {$ref: "#/components/schemas/Webhook"}}
              meta: {$ref: "#/components/schemas/Total"}
    Deleted:
      description: It is gone.
      content:
        application/json:
          schema:
            type: object
            required: [data, meta]
            properties:
              data: {type: object, required: [id, deleted], properties: {id: {type: string}, deleted: {const: true}}}
              meta: {type: object}
    Dispatched:
      description: It will be tried.
      content:
        application/json:
          schema:
            type: object
            required: [data, meta]
            properties:
              data: {type: object, required: [id, dispatched], properties: {id: {type: string}, dispatched: {const: true}}}
              meta: {type: object}
    Health:
      description: >-
        Not ready while a source or one of its readers in the manifest is faulted, failing, dead or stale, or while a
        subscription that is no tenant's needs a backfill.
      content:
        application/json:
          schema: {type: object, required: [status], properties: {status: {enum: [ok, unavailable]}}}
    Invalid:
      description: VALIDATION_ERROR, TENANT_REQUIRED, RESERVED_NAME, WEBHOOK_SECRET_REQUIRED or REPLAY_OUT_OF_RETENTION.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    Unauthorized:
      description: UNAUTHORIZED.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    Forbidden:
      description: FORBIDDEN or LIMIT_EXCEEDED.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    NotFound:
      description: NOT_FOUND, also for what belongs to another site.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    Conflict:
      description: NAME_CONFLICT, INVALID_TRANSITION, ACK_REGRESSION, WEBHOOK_IN_USE or CONFLICT.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    Gone:
      description: CURSOR_EXPIRED or GAP. Events are missing; `earliestCursor` resumes after them.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    TooLarge:
      description: PAYLOAD_TOO_LARGE.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
    Unavailable:
      description: UNAVAILABLE. Try again.
      content: {application/json: {schema: {$ref: "#/components/schemas/Errors"}}}
  schemas:
    Cursor: {type: string, minLength: 1, maxLength: 255, description: "A place in the feed. It is opaque."}
    Name: {type: string, minLength: 1, maxLength: 255, pattern: "^[^\\x00]*$"}
    Time: {type: string, format: date-time}
    Operation: {type: string, enum: [create, update, delete]}
    PayloadMode: {type: string, enum: [reference, snapshot], description: "By default, and at most, the feed's."}
    Collections: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Name"}, description: Empty for all.}
    Operations: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Operation"}, description: Empty for all.}
    Total: {type: object, required: [total], properties: {total: {type: integer}}}
    Errors:
      type: object
      required: [errors]
      properties:
        errors:
          type: array
          minItems: 1
          items:
            type: object
            required: [code, message]
            properties:
              code: {type: string}
              message: {type: string}
              earliestCursor: {$ref: "#/components/schemas/Cursor"}
    Envelope:
      type: object
      required: [id, type, schemaVersion, siteId, collection, itemId, operation, occurredAt, actor, source, cursor]
      properties:
        id: {type: string, description: "The idempotency key: unique, and the same on every delivery."}
        type: {type: string, pattern: "^(items|collections|fields)\\.(create|update|delete)$"}
        schemaVersion: {const: 1}
        siteId: {type: string}
        collection: {type: string}
        itemId: {type: string, description: "The primary key; a JSON array as a string when it is composite."}
        operation: {$ref: "#/components/schemas/Operation"}
        occurredAt: {$ref: "#/components/schemas/Time"}
        actor:
          type: object
          required: [type]
          properties: {type: {enum: [user, api_key, agent, system]}, id: {type: string}}
        source: {enum: [api, agent, flow, system]}
        changedFields: {type: array, items: {type: string}}
        data:
          type: object
          description: >-
            The row, in snapshot mode; a table's or column's definition; or, for `collections.update`, `truncated` or
            `incomplete`.
        incomplete: {const: true, description: "The collection's rows may differ from what the events told: reload it."}
        renamedFrom: {type: string, description: "For `fields.create`, the column's earlier name."}
        renamedTo: {type: string, description: "For `fields.delete`, the column's new name."}
        unchanged: {type: array, items: {type: string}, description: Columns that the database did not send.}
        cursor: {$ref: "#/components/schemas/Cursor"}
    Status:
      type: object
      required: [siteId, feed, payloadMode, keyId, capabilities, collections, sources]
      properties:
        siteId: {type: string}
        feed: {type: string}
        payloadMode: {$ref: "#/components/schemas/PayloadMode"}
        keyId: {type: string}
        capabilities: {type: array, items: {type: string}}
        collections: {type: array, items: {type: string}}
        sources:
          type: array
          items:
            type: object
            required: [id, engine, state, error, earliestCursor, latestCursor, events, moreEvents, lastEventAt, lagBytes]
            properties:
              id: {type: string}
              engine: {type: string}
              state: {enum: [unknown, starting, running, faulted, stopped]}
              error:
                type: [string, "null"]
                description: Why the source failed, for a token that manages every site that it feeds.
              earliestCursor: {$ref: "#/components/schemas/Cursor"}
              latestCursor: {$ref: "#/components/schemas/Cursor"}
              events: {type: integer, description: "The site's events after `since`, or all that are retained."}
              moreEvents: {type: boolean, description: "Counting stopped early, at 100,000 events or 5 seconds."}
              lastEventAt: {type: [string, "null"], format: date-time, description: Of the newest one counted.}
              lagBytes: {type: integer, description: The database's log that is yet to be captured.}
    Subscription:
      type: object
      required: [id, siteId, name, kind, collections, operations, payloadMode, cursor, status, webhookId,
        extensionName, consecutiveFailures, failedAttempts, lastError, lastDeliveredAt, createdAt, updatedAt, lag]
      properties:
        id: {type: string}
        siteId: {type: string}
        name: {type: string}
        kind: {enum: [pull, webhook, extension]}
        collections: {type: array, items: {type: string}}
        operations: {$ref: "#/components/schemas/Operations"}
        payloadMode: {$ref: "#/components/schemas/PayloadMode"}
        cursor: {type: [string, "null"]}
        status: {enum: [active, paused, dead, stale]}
        webhookId: {type: [string, "null"]}
        extensionName: {type: [string, "null"]}
        refresh: {const: true, description: Absent when it is off.}
        backfill:
          type: object
          description: Absent unless one is due or running.
          required: [collections]
          properties:
            collections:
              type: array
              items:
                type: object
                required: [collection, state, rows, estimatedRows]
                properties:
                  collection: {type: string}
                  state: {enum: [due, running, copied]}
                  rows: {type: [integer, "null"], description: Null for a site that shares the table with others.}
                  estimatedRows: {type: [integer, "null"]}
        needsBackfill:
          type: array
          description: The collections whose copy may be wrong, until they are backfilled or accepted. Absent if none.
          items:
            type: object
            required: [collection, reason]
            properties:
              collection: {type: [string, "null"], description: Null for one that has since been renamed or dropped.}
              reason: {type: string}
        consecutiveFailures: {type: integer, description: Rounds of attempts that were exhausted in a row.}
        failedAttempts: {type: integer, description: Attempts that failed in a row.}
        lastError: {type: [string, "null"], description: "Why it is failing, dead or stale."}
        lastDeliveredAt: {type: [string, "null"], format: date-time}
        createdAt: {$ref: "#/components/schemas/Time"}
        updatedAt: {$ref: "#/components/schemas/Time"}
        lag:
          type: object
          required: [events, behindMs]
          properties:
            events: {type: integer, description: "Events that wait for it, counted up to 100,000."}
            behindMs: {type: integer, description: The age of the oldest of those.}
    OneSubscription:
      type: object
      required: [data, meta]
      properties: {data: {$ref: "#/components/schemas/Subscription"}, meta: {type: object}}
    NewSubscription:
      type: object
      additionalProperties: false
      required: [name, kind]
      examples: [{name: search, kind: pull, collections: [posts]}]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        kind: {type: string, enum: [pull, webhook]}
        collections: {$ref: "#/components/schemas/Collections"}
        operations: {$ref: "#/components/schemas/Operations"}
        payload_mode: {$ref: "#/components/schemas/PayloadMode"}
        webhook_id: {type: [string, "null"], maxLength: 255, description: "For the kind webhook, and only for it."}
        start:
          type: string
          enum: [oldest, now, snapshot]
          default: oldest
          description: With `snapshot`, it gets the existing rows of each collection that it reads, now or later.
        refresh: {$ref: "#/components/schemas/Refresh"}
    SubscriptionChanges:
      type: object
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name"}
        collections: {$ref: "#/components/schemas/Collections"}
        operations: {$ref: "#/components/schemas/Operations"}
        payload_mode: {$ref: "#/components/schemas/PayloadMode"}
        refresh: {$ref: "#/components/schemas/Refresh"}
        status: {type: string, enum: [active, paused]}
    Refresh:
      type: boolean
      description: Whether a collection is backfilled when its rows change unseen. On by default with the start `snapshot`.
    SomeCollections:
      type: object
      additionalProperties: false
      properties: {collections: {$ref: "#/components/schemas/Collections"}}
    Ack:
      type: object
      additionalProperties: false
      required: [cursor]
      properties: {cursor: {$ref: "#/components/schemas/Cursor"}}
    Replay:
      type: object
      additionalProperties: false
      minProperties: 1
      maxProperties: 1
      properties:
        cursor: {$ref: "#/components/schemas/Cursor"}
        occurred_after: {type: string, description: "An RFC 3339 time or date.", examples: ["2024-02-03T10:00:00Z"]}
    Delivery:
      type: object
      required: [id, eventIdFrom, eventIdTo, eventCount, attempt, status, httpStatus, errorMessage, durationMs,
        createdAt]
      properties:
        id: {type: string}
        eventIdFrom: {type: [string, "null"]}
        eventIdTo: {type: [string, "null"]}
        eventCount: {type: integer}
        attempt: {type: integer}
        status: {enum: [success, failed]}
        httpStatus: {type: [integer, "null"]}
        errorMessage: {type: [string, "null"]}
        durationMs: {type: integer}
        createdAt: {$ref: "#/components/schemas/Time"}
    Url: {type: string, minLength: 1, maxLength: 2048, examples: ["https://example.com/hooks/changes"]}
    Secret: {type: [string, "null"], maxLength: 1024, description: Never returned. Nothing is sent without one.}
    Headers:
      type: object
      maxProperties: 32
      propertyNames: {pattern: "^[A-Za-z0-9_-]+$", maxLength: 4096}
      additionalProperties: {type: string, pattern: "^[ -~]*$", maxLength: 4096}
    Webhook:
      type: object
      additionalProperties: false
      required: [id, siteId, name, url, headers, hasSecret, createdAt, updatedAt]
      properties:
        id: {type: string}
        siteId: {type: string}
        name: {type: string}
        url: {type: string}
        headers: {$ref: "#/components/schemas/Headers"}
        hasSecret: {type: boolean}
        createdAt: {$ref: "#/components/schemas/Time"}
        updatedAt: {$ref: "#/components/schemas/Time"}
    WebhookChanges:
      type: object
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name"}
        url: {$ref: "#/components/schemas/Url"}
        secret: {$ref: "#/components/schemas/Secret"}
        headers: {$ref: "#/components/schemas/Headers"}
    NewWebhook:
      type: object
      additionalProperties: false
      required: [name, url]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        url: {$ref: "#/components/schemas/Url"}
        secret: {$ref: "#/components/schemas/Secret"}
        headers: {$ref: "#/components/schemas/Headers"}
