# buildgrid.py fills in the names that start with a dollar sign.
server:
  - !channel
    address: "$address"
    insecure-mode: true
authorization:
  method: none
connections:
  - !sql-connection &database
    connection-string: "$database"
    pool-size: 10
storages:
  - !disk-storage &storage
    path: ./cas
caches:
  - !lru-action-cache &cache
    storage: *storage
    max-cached-refs: 65536
    allow-updates: true
    cache-failed-actions: false
schedulers:
  - !sql-scheduler &scheduler
    sql: *database
    action-cache: *cache
    storage: *storage
    # A job goes only to a worker that has the same Pool.
    property-set: !dynamic-property-set
      match-property-keys: [Pool]
instances:
  - name: ""
    services:
      - !action-cache
        cache: *cache
      - !execution
        scheduler: *scheduler
      - !cas
        storage: *storage
      - !bytestream
        storage: *storage
# Calls beyond this number are refused. Bazel makes up to 100 at once on each connection.
thread-pool-size: 300
