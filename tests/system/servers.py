"""Test servers on the loopback interface: SeaweedFS, a fault-injecting proxy and a mock of Azure Blob Storage."""

import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid

import pyarrow.fs

WEED_BINARY = os.environ.get("GRAPHCLUSTER_WEED", "weed")
TIMEOUT_SECONDS = 120
ACCESS_KEY_ID = "test-access-key"
SECRET_ACCESS_KEY = "test-secret-9f3b1c7e5a"
# A proxy fault: forward the request, then close the connection without a response.
DROP_RESPONSE = "drop the response"


def find_free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def wait_until(condition, description):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s waiting for {description}"
        time.sleep(0.05)


class SeaweedServer:
    """A SeaweedFS process that provides an S3 endpoint and an Iceberg REST catalog."""

    def __init__(self, directory):
        self.directory = directory
        services = ("master", "volume", "filer", "s3")
        port_flags = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
        port_flags.append("s3.port.iceberg")
        self.ports = dict(zip(port_flags, find_free_ports(len(port_flags)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
            "AWS_REGION": "us-east-1",
        }
        self.iceberg_properties = {
            "s3.endpoint": self.endpoint,
            "s3.access-key-id": ACCESS_KEY_ID,
            "s3.secret-access-key": SECRET_ACCESS_KEY,
            "s3.region": "us-east-1",
        }
        credentials = [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}]
        actions = ["Admin", "Read", "Write", "List", "Tagging"]
        identities = [{"name": "tests", "credentials": credentials, "actions": actions}]
        (directory / "s3.json").write_text(json.dumps({"identities": identities}))
        self.start()
        self.filesystem = pyarrow.fs.S3FileSystem(
            access_key=ACCESS_KEY_ID,
            secret_key=SECRET_ACCESS_KEY,
            region="us-east-1",
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        self.filesystem.create_dir("lake")

    def start(self):
        flags = [f"-{name}={port}" for name, port in self.ports.items()]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.raftHashicorp"]
        flags += ["-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0"]
        flags += ["-s3", "-s3.config=s3.json", f"-dir={self.directory}"]
        with open(self.directory / "log", "a") as log:
            command = [WEED_BINARY, "server", *flags]
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        wait_until(self.is_ready, "SeaweedFS")

    def is_ready(self):
        """Whether the S3 endpoint responds and the volume server has registered with the master."""
        assert self.process.poll() is None, (self.directory / "log").read_text()
        master_status_url = f"http://127.0.0.1:{self.ports['master.port']}/dir/status"
        try:
            urllib.request.urlopen(f"{self.endpoint}/status", timeout=5).close()
            with urllib.request.urlopen(master_status_url, timeout=5) as response:
                return json.load(response)["Topology"]["Max"] > 0
        except (urllib.error.URLError, OSError):
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def create_catalog(self):
        """Creates an empty REST catalog and returns its connection properties."""
        name = uuid.uuid4().hex
        address_flags = [
            f"-{service}=127.0.0.1:{self.ports[f'{service}.port']}.{self.ports[f'{service}.port.grpc']}"
            for service in ("master", "filer")
        ]
        subprocess.run(
            [WEED_BINARY, "shell", *address_flags],
            input=f"s3tables.bucket -create -name {name} -account admin\n",
            text=True,
            capture_output=True,
            check=True,
            timeout=TIMEOUT_SECONDS,
        )
        return {"uri": f"http://127.0.0.1:{self.ports['s3.port.iceberg']}", "prefix": name}

    def put_object(self, url, content):
        with self.filesystem.open_output_stream(url.removeprefix("s3://"), compression=None) as file:
            file.write(content)

    def generate_directory_url(self):
        """Returns the URL of an unused prefix."""
        return f"s3://lake/{uuid.uuid4().hex}"


@contextlib.contextmanager
def serve_http(handler):
    """Serves the request handler class `handler` on a free port. The base URL is `server.endpoint`."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.endpoint = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def serve_proxy(port, dropped_header=None):
    """Forwards HTTP requests to the loopback port `port`, without the header `dropped_header`.

    `server.inject_fault(method, path)` is called for each request. It returns None to forward the request,
    an HTTP status to respond with instead of forwarding, or DROP_RESPONSE."""

    class ProxyHandler(http.server.BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = self.server.inject_fault(self.command, self.path)
            if isinstance(fault, int):
                # Echo the request headers, as some servers do, so that tests can check credential redaction.
                return self.send_error(fault, explain=str(self.headers))
            with contextlib.suppress(OSError, http.client.HTTPException):
                upstream = http.client.HTTPConnection("127.0.0.1", port)
                headers = {name: value for name, value in self.headers.items() if name.title() != dropped_header}
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                content = response.read()
                if fault is None:
                    self.send_response_only(response.status)
                    for name, value in response.getheaders():
                        if name.lower() not in ("transfer-encoding", "connection"):
                            self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request

        def log_message(self, *_):
            pass

    with serve_http(ProxyHandler) as server:
        server.inject_fault = lambda method, path: None
        yield server


@contextlib.contextmanager
def serve_azure_blobs(directory):
    """A read-only mock of Azure Blob Storage. Each subdirectory of `directory` is a container.

    `server.requests` records the path and the Authorization header of each request."""
    last_modified = "Fri, 01 Jan 2027 00:00:00 GMT"

    class BlobHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append((self.path, self.headers.get("Authorization")))
            url = urllib.parse.urlsplit(self.path)
            path = directory / urllib.parse.unquote(url.path[1:])
            query = dict(urllib.parse.parse_qsl(url.query))
            if query.get("comp") == "list":
                return self.write_response(200, self.list_blobs(path, query.get("prefix", "")).encode())
            if not path.is_file():
                return self.write_response(404, b"")
            content = path.read_bytes()
            if "Range" not in self.headers:
                return self.write_response(200, content)
            first_byte, last_byte = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            content_range = f"bytes {first_byte}-{last_byte}/{len(content)}"
            self.write_response(206, content[first_byte : last_byte + 1], {"Content-Range": content_range})

        do_HEAD = do_GET

        def list_blobs(self, container, prefix):
            paths = [path for path in container.rglob("*") if path.is_file()]
            sizes = {str(path.relative_to(container)): path.stat().st_size for path in paths}
            blobs = "".join(
                f"<Blob><Name>{name}</Name><Properties><Last-Modified>{last_modified}</Last-Modified>"
                f"<Content-Length>{size}</Content-Length><Content-Type>x</Content-Type></Properties></Blob>"
                for name, size in sorted(sizes.items())
                if name.startswith(prefix)
            )
            return f"<EnumerationResults><Blobs>{blobs}</Blobs></EnumerationResults>"

        def write_response(self, status, content, headers=()):
            self.send_response_only(status)
            default_headers = {"Content-Length": len(content), "Last-Modified": last_modified, "ETag": "0"}
            for name, value in {**default_headers, **dict(headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

    with serve_http(BlobHandler) as server:
        server.requests = []
        yield server
