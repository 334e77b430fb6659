# The image that `./dev package portable` makes without Docker, which takes the ENV lines from here.
FROM mambaorg/micromamba:2 AS micromamba

FROM debian:12 AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
WORKDIR /src
COPY . .
RUN ./dev package portable && chown 65532:65532 build/portable/root/var/lib/moontail

FROM scratch
COPY --from=build /src/build/portable/root /
ENV PATH=/usr/bin
ENV LD_LIBRARY_PATH=/opt/moontail/lib
ENV GCONV_PATH=/opt/moontail/lib/gconv
ENV TMPDIR=/var/lib/moontail
USER 65532:65532
WORKDIR /etc/moontail
VOLUME /var/lib/moontail
ENTRYPOINT ["moontail"]
CMD ["run"]
