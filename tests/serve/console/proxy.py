"""nginx in front of a server, with TLS under a certificate of its own making."""

import shutil
import signal
import socket
import subprocess

from tests.services import _missing, _Server

_CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location / {{
      proxy_pass {upstream};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Proto $scheme;
    }}
  }}
}}
"""


class Nginx(_Server):
    stop_signal = signal.SIGTERM

    def __init__(self, upstream):
        self.program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
        self.program = self.program or _missing("nginx", "nginx")
        super().__init__()
        self.upstream, self.url = upstream, f"https://127.0.0.1:{self.port}"

    def start(self):
        key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem"
        certify = f"openssl req -x509 {key} -out cert.pem -subj /CN=127.0.0.1"
        subprocess.run(certify.split(), cwd=self.folder, check=True, capture_output=True)
        settings = self.folder / "nginx.conf"
        settings.write_text(_CONFIGURATION.format(port=self.port, upstream=self.upstream))
        self._launch([self.program, "-p", self.folder, "-c", settings, "-e", "stderr"])

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
