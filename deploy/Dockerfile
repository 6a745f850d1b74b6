# From the repository's root: docker build -f deploy/Dockerfile .
# It holds the demo shop. For your service, install it instead and change NEXTCALL_APP.
# Run it with `--stop-timeout 60`, or Docker cuts the worker's grace period short after 10 s.
FROM python:3.13-slim

WORKDIR /srv
COPY pyproject.toml README.md /tmp/nextcall/
COPY nextcall /tmp/nextcall/nextcall
RUN pip install --no-cache-dir /tmp/nextcall \
    && rm -r /tmp/nextcall \
    && useradd --uid 10001 --create-home worker
COPY examples/shop.py .

USER 10001
WORKDIR /home/worker
ENV NEXTCALL_APP=shop:app PYTHONPATH=/srv PYTHONUNBUFFERED=1
ENTRYPOINT ["nextcall"]
CMD ["worker"]
