"""An OTLP/HTTP receiver on loopback, which decodes with the official protobuf definitions."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(thing):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in thing.attributes}


class Receiver:
    def __init__(self):
        self.raw, self.spans, self.metrics = b"", [], {}
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver.take(self.path, self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def take(self, path, body):
        self.raw += body
        if path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        elif path == "/v1/metrics":
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                for metric in (each for scope in resource.scope_metrics for each in scope.metrics):
                    self.metrics[metric.name] = getattr(metric, metric.WhichOneof("data"))

    def named(self, name):
        found = (span for span in self.spans if span.name == name)
        return sorted(found, key=lambda span: span.start_time_unix_nano)

    def tree(self, parent=b"", depth=0):
        """Every span that hangs from a root, indented, in order of time."""
        children = [span for span in self.spans if span.parent_span_id == parent]
        lines = []
        for span in sorted(children, key=lambda span: span.start_time_unix_nano):
            outcome = attributes(span).get("quarterdeck.outcome")
            lines.append("  " * depth + span.name + (f": {outcome}" if outcome else ""))
            lines += self.tree(span.span_id, depth + 1)
        return lines

    def total(self, metric):
        return sum(point.as_int + point.as_double for point in self.metrics[metric].data_points)

    def close(self):
        self.server.shutdown()
        self.server.server_close()
