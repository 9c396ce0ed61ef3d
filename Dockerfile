# Serves an agent on port 4747: the one mounted or copied to /agent/agent.ts, or else the bundled example.
FROM node:26-slim AS build
WORKDIR /source
COPY . .
RUN npm ci && npm pack --ignore-scripts --pack-destination /tmp
WORKDIR /install
# The OpenTelemetry API ignores an SDK that an older minor version registered, so this is the oldest supported one.
RUN npm install --omit=dev /tmp/graphport-*.tgz pg@8 bullmq@6 @opentelemetry/api@1.9

FROM node:26-slim
# In a parent directory of /agent, so that the agent's module can import graphport.
COPY --from=build /install/node_modules /node_modules
RUN install -d -o node -g node /agent
USER node
WORKDIR /agent
ENV NODE_ENV=production GRAPHPORT_HOST=0.0.0.0 GRAPHPORT_PORT=4747
EXPOSE 4747
HEALTHCHECK --interval=5s --timeout=3s --start-period=15s \
  CMD ["node", "-e", "fetch(`http://127.0.0.1:${process.env.GRAPHPORT_PORT}/readyz`).then(({ ok }) => process.exit(ok ? 0 : 1))"]
ENTRYPOINT ["node", "/node_modules/graphport/dist/cli.js"]
CMD ["serve"]
