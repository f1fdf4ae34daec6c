"""An S3 remote on loopback."""

# needs: s3

import contextlib
import itertools
import os
import tempfile
from unittest import mock

import boto3
from moto.server import ThreadedMotoServer

CREDENTIALS = {"access_key_id": "test-key", "secret_access_key": "test-secret"}

_numbers = itertools.count()


class S3:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        keys = {f"aws_{name}": value for name, value in CREDENTIALS.items()}
        self.client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)

    def new_remote(self, public=True):
        """DVC's options for an empty bucket, without credentials."""
        bucket = f"golden{next(_numbers)}"
        self.client.create_bucket(Bucket=bucket)
        return {"url": f"s3://{bucket}/sdpa", "endpointurl": self.endpoint} | ({"acl": "public-read"} if public else {})

    def objects(self, remote):
        """The arguments that name each of its objects to the client."""
        bucket = remote["url"].split("/")[2]
        listing = self.client.list_objects_v2(Bucket=bucket)
        return [{"Bucket": bucket, "Key": entry["Key"]} for entry in listing.get("Contents", [])]


@contextlib.contextmanager
def serving_s3():
    """Meanwhile no client, here or in a child, sees the user's AWS settings or looks for a metadata service."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*"}
    with tempfile.NamedTemporaryFile() as empty, mock.patch.dict(os.environ, environment, clear=True):
        os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), empty.name)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            yield S3(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        finally:
            server.stop()
