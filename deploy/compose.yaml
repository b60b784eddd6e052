# Three peers, two workers and Valkey on one host. See docs/services.md.
name: p2pmr

x-store: &store redis://:${VALKEY_PASSWORD:?put VALKEY_PASSWORD in deploy/.env}@valkey:6379/0

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-p2pmr: &p2pmr
  <<: *confined
  image: p2pmr:local
  pull_policy: never

x-input: &input ${INPUT:-./input}:/input:ro

# Each has a name and a volume of its own, so one that is stopped stays expected.
x-peer: &peer
  <<: *p2pmr
  command: [peer, --bundle, /etc/p2pmr/peer.toml, --reachable, --metrics, "0.0.0.0:9470"]
  depends_on:
    setup: {condition: service_completed_successfully}
  networks:
    default:
      aliases: [pool]
  healthcheck:
    test: [CMD, p2pmr-ready]
    interval: 5s
    timeout: 5s
    start_period: 30s
  restart: unless-stopped
  # A peer takes up to 11 s to leave.
  stop_grace_period: 20s

services:
  # Makes the authority and the peers' bundle, once. No peer mounts the authority.
  setup:
    <<: *p2pmr
    entrypoint: [sh, -ec]
    command:
      - |
        test -e /var/lib/p2pmr/credentials || p2pmr credentials init
        test -e /etc/p2pmr/peer.toml || p2pmr credentials issue compose --out /etc/p2pmr/peer.toml \
          --join pool:7470 --allow-exec
    network_mode: none
    volumes: ["authority:/var/lib/p2pmr", "bundle:/etc/p2pmr"]

  peer1:
    <<: *peer
    environment: {P2PMR_NAME: peer1, P2PMR_DATA_DIRS: "/input,/data"}
    volumes: ["peer1:/var/lib/p2pmr", "bundle:/etc/p2pmr:ro", "data:/data", *input, /tmp]
  peer2:
    <<: *peer
    environment: {P2PMR_NAME: peer2, P2PMR_DATA_DIRS: "/input,/data"}
    volumes: ["peer2:/var/lib/p2pmr", "bundle:/etc/p2pmr:ro", "data:/data", *input, /tmp]
  peer3:
    <<: *peer
    environment: {P2PMR_NAME: peer3, P2PMR_DATA_DIRS: "/input,/data"}
    volumes: ["peer3:/var/lib/p2pmr", "bundle:/etc/p2pmr:ro", "data:/data", *input, /tmp]

  worker:
    <<: *p2pmr
    command: [worker]
    environment: {P2PMR_STORE: *store}
    # Spills go to disk: a tmpfs would count as memory.
    volumes: [/var/lib/p2pmr, "data:/data", *input, /tmp]
    depends_on:
      valkey: {condition: service_healthy}
    deploy:
      replicas: 2
      resources:
        # One task, with the default --memory of 512MiB and room for the job's own data.
        limits: {memory: 1536M}
    restart: unless-stopped

  valkey:
    <<: *confined
    image: valkey/valkey:9
    user: "999:999"
    # Settings come on stdin, which keeps the password off the command line.
    entrypoint: [sh, -ec]
    command:
      - |
        exec valkey-server - <<END
        requirepass "$$REDISCLI_AUTH"
        dir /data
        appendonly yes
        maxmemory-policy noeviction
        END
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    volumes: ["valkey:/data"]
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -qx PONG]
      interval: 5s
    restart: unless-stopped

  # The operator: docker compose run --rm cli members
  cli:
    <<: *p2pmr
    profiles: [cli]
    command: [members]
    environment: {P2PMR_PEER: "pool:7470", P2PMR_STORE: *store, P2PMR_FILES: /data/.files}
    volumes: ["authority:/var/lib/p2pmr", "data:/data", *input, /tmp]

volumes:
  authority:
  bundle:
  peer1:
  peer2:
  peer3:
  data:
  valkey:
