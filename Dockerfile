FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /out/hapax ./cmd/hapax && mkdir /out/data

FROM scratch
COPY --from=build /out/hapax /hapax
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
VOLUME /data
EXPOSE 7411/tcp 7411/udp
HEALTHCHECK CMD ["/hapax", "stats", "--timeout", "3s"]
ENTRYPOINT ["/hapax"]
# A published port cannot reach the container's loopback. Publish it on the host's.
CMD ["serve", "--listen", ":7411", "--data", "/data/store", "--rpcbind", "off"]
