"""Checks each OCSF event on standard input against its class's schema, and prints its class."""

import json
import sys

import jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

for line in sys.stdin:
    event = json.loads(line)
    metadata = event["metadata"]
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=metadata["version"]))
    name = schemas.lookup_class_name_from_uid(class_uid=event["class_uid"])
    jsonschema.validate(event, schemas.get_class_schema(name, profiles=metadata["profiles"]))
    print(name, event["activity_id"], event["action_id"])
