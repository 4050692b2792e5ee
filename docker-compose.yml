# toolcell on PostgreSQL, behind a proxy at http://127.0.0.1:8750. See docs/deployment.md.
#
#   docker compose up --detach --wait --scale toolcell=2
#   docker compose exec toolcell toolcell token create --role admin --name me

name: toolcell

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  proxy:
    <<: *confined
    image: ${TOOLCELL_PROXY_IMAGE:-haproxy:3.2}
    restart: unless-stopped
    ports: ["${TOOLCELL_LISTEN:-127.0.0.1:8750}:8750"]
    volumes: ["./images/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    networks: [front]
    depends_on:
      toolcell: {condition: service_healthy}

  toolcell:
    <<: *confined
    build:
      context: .
      dockerfile: images/service.Dockerfile
      args:
        BASE_IMAGE: ${TOOLCELL_BASE_IMAGE:-python:3.13-slim}
    restart: unless-stopped
    init: true
    # No capability and no engine socket. The last three let bubblewrap make cells:
    security_opt:
      - no-new-privileges:true
      - seccomp=images/service.seccomp.json # Docker's own profile forbids user namespaces
      - apparmor=${TOOLCELL_APPARMOR:-unconfined} # Docker's own profile forbids mounts in them
      - systempaths=unconfined # the kernel gives a cell its /proc only if none of ours is masked
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      - /data # each replica's own, and only a cache
      - database-password:/run/secrets/database:ro
      - secret-key:/run/secrets/toolcell:ro
    networks: [front, back]
    stop_grace_period: 310s # just over pool.drain_seconds; raise it if a write may take longer
    depends_on:
      database: {condition: service_healthy}

  database:
    <<: *confined
    image: &postgres ${TOOLCELL_POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    user: postgres
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: toolcell
      POSTGRES_PASSWORD_FILE: /run/secrets/database/password
    shm_size: 256mb
    tmpfs: ["/tmp:mode=1777", "/run/postgresql:mode=1777"]
    volumes:
      - database:/var/lib/postgresql/data
      - database-password:/run/secrets/database:ro
    networks: [back]
    healthcheck:
      # Over TCP, since the server that first sets up the database answers only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=toolcell]
      interval: 2s
      retries: 60
    depends_on:
      secrets: {condition: service_completed_successfully}

  # Writes each secret the first time, and then leaves it alone.
  secrets:
    <<: *confined
    image: *postgres # for its shell
    network_mode: none
    entrypoint:
      - sh
      - -ec
      - |
        for file in /run/secrets/database/password /run/secrets/toolcell/key; do
          [ -s $$file ] && continue
          od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > $$file.draft
          [ -s $$file.draft ]
          sync
          mv $$file.draft $$file
        done
    volumes:
      - database-password:/run/secrets/database
      - secret-key:/run/secrets/toolcell

networks:
  front:
  back: {internal: true}

volumes:
  database:
  database-password:
  secret-key:
