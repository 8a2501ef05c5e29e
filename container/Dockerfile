# Build this with ./build.sh, which supplies the labels. It uses nothing that needs BuildKit.
# Steps are ordered by how rarely they change, so an edit to the package redoes only the last.
ARG BASE_IMAGE=node:22-trixie-slim
FROM ${BASE_IMAGE}

COPY container/dpkg-excludes /etc/dpkg/dpkg.cfg.d/agent-entry
# A run cannot write bytecode, so whatever lacks it would be compiled again for every message.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      bash bubblewrap ca-certificates curl fd-find git jq procps \
      python3 python3-pip python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb \
 && ln -s /usr/bin/fdfind /usr/local/bin/fd \
 && python3 -m compileall -q "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# The host gives its mounts to uid 1000, which the base image calls `node`. Docker would create
# the missing parents of a mount as root, so the agent's folders are made here.
RUN userdel --remove node \
 && groupadd --gid 1000 mercury \
 && useradd --uid 1000 --gid 1000 --home-dir /home/mercury --shell /bin/bash mercury \
 && mkdir -p /home/mercury/.pi/agent /home/mercury/.bun/bin /home/mercury/.local/bin \
 && chown -R mercury:mercury /home/mercury

# A folder of our own, out of the reach of a derived image's `pip install`.
COPY container/requirements.lock /opt/agent-entry/
RUN python3 -m pip install --no-cache-dir --no-compile --require-hashes --only-binary :all: \
      --target /opt/agent-entry/lib --requirement /opt/agent-entry/requirements.lock \
 && python3 -m compileall -q --invalidation-mode unchecked-hash /opt/agent-entry/lib

# Source maps and type declarations are a third of the download, and Node reads neither.
COPY agent_entry/cli/image/pi/package*.json /opt/pi/
RUN cd /opt/pi \
 && npm ci --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
 && install node_modules/@oven/bun-linux-*/bin/bun /usr/local/bin/bun \
 && ln -s bun /usr/local/bin/bunx \
 && bun --version \
 && find node_modules -type f -regex '.*\.\([cm]?[jt]s\.map\|d\.[cm]?ts\)' -delete \
 && chmod a+r package*.json \
 && rm -rf node_modules/@oven /tmp/npm /tmp/node-compile-cache

# `pi` on the PATH is the stock one, on Node. A run uses /opt/pi/pi, which PI_RUNTIME chooses.
# Node keeps one compile cache for each uid, so mercury fills it. Then root takes it over, or the
# agent could plant code there for the next attempt to run.
ARG PI_RUNTIME=bun
COPY container/bin/pi /opt/pi/pi-node
COPY agent_entry/runtime/errors.py /tmp/build/agent_entry/runtime/
COPY agent_entry/cli/image/pi/compile* /tmp/build/agent_entry/cli/image/pi/
COPY agent_entry/cli/image/scripted /tmp/build/agent_entry/cli/image/scripted
RUN chmod -R u=rwX,go=rX /tmp/build \
 && chmod 755 /opt/pi/pi-node \
 && install -d -o mercury /opt/pi/compile-cache \
 && cd /tmp/build \
 && runuser -u mercury -- python3 -m agent_entry.cli.image.pi.compiler /opt/pi/pi-node \
 && chown -R root:root /opt/pi/compile-cache \
 && chmod -R a=rX /opt/pi/compile-cache \
 && ln -s /opt/pi/pi-node /usr/local/bin/pi \
 && if [ "$PI_RUNTIME" = node ]; then ln -s pi-node /opt/pi/pi; \
    else python3 -m agent_entry.cli.image.pi.compiler /opt/pi/pi /usr/local/bin/bun; fi \
 && rm -rf /tmp/build

# The agent's own installs go to its HOME, and root's, in a derived image, to /usr/local. Through
# the link, require() finds the second kind although `npm root -g` names the first.
COPY --chown=mercury:mercury container/bin/npm /home/mercury/.local/bin/
RUN chmod 755 /home/mercury/.local/bin/npm \
 && ln -s /usr/local/lib/node_modules /home/mercury/.node_modules \
 && pip config --global set global.break-system-packages true

# Scripts expect `python`. And Debian leaves out the older zone names, such as US/Eastern, for which
# `date` would silently print UTC.
RUN ln -s python3 /usr/bin/python \
 && tar -c -C /opt/agent-entry/lib/tzdata --exclude '__*' zoneinfo \
  | tar -x -C /usr/share --skip-old-files

ARG FULL=false
RUN if [ "$FULL" = true ]; then \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
           build-essential chromium ffmpeg fonts-liberation fonts-noto-color-emoji gnupg \
           golang-go imagemagick openssh-client pandoc poppler-utils python3-dev unzip wget \
      && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb; \
    fi

# A run gets the host's PATH. This one adds the sbin folders, which apt needs in a derived image.
ENV PATH=/home/mercury/.local/bin:/home/mercury/.bun/bin:/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    HOME=/home/mercury \
    BUN_INSTALL=/home/mercury/.bun \
    LANG=C.UTF-8 \
    PUPPETEER_SKIP_DOWNLOAD=true \
    PUPPETEER_EXECUTABLE_PATH=/usr/bin/chromium \
    CHROMIUM_FLAGS=--no-sandbox
WORKDIR /home/mercury
# It reaps orphans itself. An init process would show every secret in its own environment.
ENTRYPOINT ["/usr/local/bin/agent-entry"]

# This bytecode is checked against its source on each import, so what grep finds is what runs.
COPY container/bin/agent-entry container/bin/mrctl /usr/local/bin/
COPY agent_entry/__init__.py /app/agent_entry/
COPY agent_entry/runtime /app/agent_entry/runtime
RUN python3 -m compileall -q --invalidation-mode checked-hash /app/agent_entry \
 && chmod -R u=rwX,go=rX /app \
 && chmod 755 /usr/local/bin/agent-entry /usr/local/bin/mrctl
USER mercury

ARG COMMIT=unknown
ENV AGENT_ENTRY_COMMIT=${COMMIT}
