# From the root of the repository:
#   docker build -f packaging/Dockerfile -t ebbgate .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ebbgate ./cmd/ebbgate \
 && mkdir /out/state

# The base image has root certificates, /tmp and a non-root user, and no shell. The
# supervisor reaps child processes, so the container needs no init process.
FROM gcr.io/distroless/static-debian13:nonroot
COPY --from=build /out/ebbgate /usr/local/bin/ebbgate
COPY --from=build --chown=65532:65532 /out/state /var/lib/ebbgate
# This volume persists drains, certificates and cached discovery results.
ENV STATE_DIRECTORY=/var/lib/ebbgate
VOLUME /var/lib/ebbgate
USER 65532:65532
EXPOSE 8080 9902
# Mount the config at /etc/ebbgate/ebbgate.yaml, where every command looks for it.
ENTRYPOINT ["/usr/local/bin/ebbgate"]
CMD ["run"]
