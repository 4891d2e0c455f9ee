"""A mock of GitHub's and GitLab's APIs, with the repositories team/app and team/other.

GraphQL is checked against GitHub's published schema, and run. Each request goes to a log, as a line of JSON.
Usage: forge_api.py ADDRESS CERTIFICATE LOG TOKEN
"""

import json
import re
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import graphql

Json = dict[str, Any]

ADDRESS, CERTIFICATE, LOG, TOKEN = sys.argv[1:]
SCHEMA_FILE = "/opt/tools/github/node_modules/@octokit/graphql-schema/schema.graphql"
SCHEMA = graphql.build_schema(Path(SCHEMA_FILE).read_text(), assume_valid=True)
# GitHub does not enforce this rule, and gh breaks it.
RULES = [it for it in graphql.specified_rules if it is not graphql.OverlappingFieldsCanBeMergedRule]
TIME = "2026-01-01T00:00:00Z"
SCALARS = {"Boolean": False, "Int": 0, "BigInt": 0, "Float": 0, "DateTime": TIME}
USER: Json = {"__typename": "User", "id": "U_team", "login": "team"}
NODES: dict[str, Json] = {}


def connection(nodes: list[Json]) -> Json:
    return {"nodes": nodes, "totalCount": len(nodes)}


def add_repository(name: str) -> Json:
    repository: Json = {
        "__typename": "Repository",
        "id": f"R_{name}",
        "name": name,
        "nameWithOwner": f"team/{name}",
        "url": f"https://github.com/team/{name}",
        "owner": USER,
        "hasIssuesEnabled": True,
        "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"},
        "labels": connection([{"id": "L_bug", "name": "bug"}]),
        "all": [],
    }

    def numbered(number: int) -> Json:
        item: Json = repository["all"][number - 1]
        return item

    def pull_requests(headRefName: str | None = None, **_: object) -> Json:
        pulls = [it for it in repository["all"] if it["__typename"] == "PullRequest"]
        return connection([it for it in pulls if headRefName in (None, it["headRefName"])])

    repository.update(issueOrPullRequest=numbered, pullRequest=numbered, issue=numbered, pullRequests=pull_requests)
    NODES[repository["id"]] = repository
    return repository


def add_item(repository: Json, kind: str, **fields: object) -> Json:
    number = len(repository["all"]) + 1
    check = {"__typename": "CheckRun", "name": "unit-tests", "status": "COMPLETED", "conclusion": "SUCCESS"}
    commit = {"statusCheckRollup": {"contexts": connection([check])}}
    item: Json = {
        "__typename": kind,
        "id": f"{kind}_{repository['name']}_{number}",
        "number": number,
        "url": f"{repository['url']}/{'issues' if kind == 'Issue' else 'pull'}/{number}",
        "state": "OPEN",
        "author": USER,
        "repository": repository,
        "headRepository": repository,
        "headRepositoryOwner": USER,
        "baseRefName": "main",
        "commits": connection([{"commit": commit}]),
        **fields,
    }
    repository["all"].append(item)
    NODES[item["id"]] = item
    return item


for each in map(add_repository, ["app", "other"]):
    add_item(each, "Issue", title=f"A fault in {each['name']}")
    add_item(each, "PullRequest", title="The user's own", headRefName="feature")
    add_item(each, "PullRequest", title="From a fork", headRefName="agent/fork", isCrossRepository=True)
NODES["R_app"]["parent"] = NODES["R_other"]


def create_pull_request(input: Json) -> Json:
    return {"pullRequest": add_item(NODES[input.pop("repositoryId")], "PullRequest", **input)}


def update_pull_request(input: Json) -> Json:
    NODES[input.pop("pullRequestId")].update(input)
    return {}


def add_comment(input: Json) -> Json:
    return {"commentEdge": {"node": {"url": NODES[input["subjectId"]]["url"] + "#issuecomment-1"}}}


ROOT: Json = {
    "repository": lambda owner, name, **_: NODES.get(f"R_{name}"),
    "node": lambda id: NODES.get(id),
    "viewer": USER,
    "search": lambda **_: NODES["R_app"]["pullRequests"](),
    "createPullRequest": create_pull_request,
    "updatePullRequest": update_pull_request,
    "addComment": add_comment,
}


def blank(kind: graphql.GraphQLType) -> object:
    """The least that a field of this type can have."""
    if not graphql.is_non_null_type(kind):
        return None
    kind = kind.of_type
    if graphql.is_list_type(kind):
        return []
    if graphql.is_enum_type(kind):
        return next(iter(kind.values))
    return SCALARS.get(kind.name, "") if graphql.is_scalar_type(kind) else {}


def resolve(source: Json, info: graphql.GraphQLResolveInfo, **arguments: object) -> object:
    value = source.get(info.field_name, blank(info.return_type))
    return value(**arguments) if callable(value) else value


def run_graphql(request: Json) -> object:
    document = graphql.parse(request["query"])
    if errors := graphql.validate(SCHEMA, document, RULES):
        return {"errors": [it.formatted for it in errors]}
    variables = request.get("variables")
    return graphql.execute_sync(SCHEMA, document, ROOT, variable_values=variables, field_resolver=resolve).formatted


def github_pull(item: Json) -> Json:
    head = {"ref": item["headRefName"], "repo": {"id": 2 if item.get("isCrossRepository") else 1}}
    base = {"ref": item["baseRefName"], "repo": {"id": 1}}
    return {"number": item["number"], "html_url": item["url"], "title": item["title"], "head": head, "base": base}


def github(method: str, path: str, body: Json) -> object:
    app = NODES["R_app"]
    workflow = {"id": 3, "name": "CI", "state": "active"}
    state = {"status": "completed", "conclusion": "failure"}
    run: Json = {"id": 7, "workflow_id": 3, "display_title": "A red run", "created_at": TIME, **state}
    run["jobs_url"] = "https://api.github.com/repos/team/app/actions/runs/7/jobs"
    job = {"id": 9, "run_id": 7, "name": "build", "steps": [], **state}
    if (method, path) == ("POST", "pulls"):
        fields = {"title": body["title"], "headRefName": body["head"], "baseRefName": body["base"]}
        return github_pull(add_item(app, "PullRequest", **fields))
    if found := re.fullmatch(r"pulls/(\d+)", path):
        return github_pull(app["all"][int(found[1]) - 1])
    return {
        "pulls": [github_pull(it) for it in app["pullRequests"]()["nodes"]],
        "actions/runs": {"total_count": 1, "workflow_runs": [run]},
        "actions/runs/7": run,
        "actions/runs/7/artifacts": {"total_count": 0, "artifacts": []},
        "actions/runs/7/jobs": {"total_count": 1, "jobs": [job]},
        "actions/workflows": {"total_count": 1, "workflows": [workflow]},
        "actions/workflows/3": workflow,
        "check-runs/9/annotations": [],
    }.get(path)


MERGE_REQUESTS: list[Json] = []


def gitlab(method: str, path: str, body: Json) -> object:
    url = "https://gitlab.test/team/app"
    if (method, path) == ("POST", "/merge_requests"):
        number = len(MERGE_REQUESTS) + 1
        made = {"id": number, "iid": number, "state": "opened", "web_url": f"{url}/-/merge_requests/{number}"}
        ids = {"project_id": 5, "source_project_id": 5, "target_project_id": 5}
        more = {"references": {"full": f"team/app!{number}"}, "author": {"username": "team"}, "created_at": TIME}
        MERGE_REQUESTS.append({**body, "labels": [], **made, **ids, **more})
        return MERGE_REQUESTS[-1]
    if path.endswith("/notes"):
        return {"id": 1, **body}
    if found := re.fullmatch(r"/merge_requests/(\d+)", path):
        return MERGE_REQUESTS[int(found[1]) - 1]
    project = {
        "id": 5,
        "path_with_namespace": "team/app",
        "default_branch": "main",
        "merge_requests_enabled": True,
        "merge_requests_access_level": "enabled",
        "web_url": url,
        "http_url_to_repo": f"{url}.git",
        "ssh_url_to_repo": "git@gitlab.test:team/app.git",
        "runners_token": "made-up-runners-token",
    }
    return {"": project, "/merge_requests": MERGE_REQUESTS}.get(path)


def answer(method: str, path: str, body: Json) -> object:
    if path in ("/graphql", "/api/graphql"):
        return run_graphql(body)
    if found := re.fullmatch(r"(?:/api/v3)?/repos/team/app/(.*)", path):
        return github(method, found[1], body)
    if found := re.fullmatch(r"/api/v4/projects/(?:5|team/app)(.*)", unquote(path)):
        return gitlab(method, found[1], body)
    user = {"id": 1, "username": "team", "email": "private@example.com"}
    return {"/": {}, "/api/v3/meta": {"installed_version": "3.19.0"}, "/api/v4/user": user}.get(path)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with Path(LOG).open("a") as log:
            print(json.dumps({"method": self.command, "path": self.path, "body": body}), file=log)
        status = 403
        reply: object = {"message": "Bad credentials"}
        if TOKEN in self.headers.get("Authorization", ""):
            found = answer(self.command, urlsplit(self.path).path, body)
            status, reply = (404, {"message": "Not Found"}) if found is None else (200, found)
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def log_message(self, *_: object) -> None:
        pass


server = ThreadingHTTPServer((ADDRESS, 443), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(CERTIFICATE)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
