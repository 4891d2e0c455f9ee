# Turns fence's events into OCSF 1.6: Network Activity (4001) and DNS Activity (4003).
# Run it as `jq --compact-output --null-input --from-file ocsf.jq FILE...`. It reads a run's mode
# from its first event, so give it whole files.

def without_nulls:
  walk(if type == "object" then with_entries(select(.value != null and .value != {})) else . end);

def milliseconds:
  (sub("[.][0-9]+"; "") | fromdateiso8601) * 1000
  + ((capture("[.](?<part>[0-9]+)").part // "") + "000" | .[:3] | tonumber);

def container:
  if .container then { name: .container, image: (if .image then { uid: .image, name: .image } else null end) }
  else null end;

# OCSF wants a valid host name there, and a job can ask for any text.
def hostname: if . != null and test("^[a-z0-9]([a-z0-9-]*[a-z0-9])?([.][a-z0-9]([a-z0-9-]*[a-z0-9])?)*$") then . else null end;

def base($class; $activity):
  {
    category_uid: 4,
    class_uid: $class,
    activity_id: $activity,
    type_uid: ($class * 100 + $activity),
    time: (.time | milliseconds),
    count: (if .count == 0 then null else .count end),
    metadata: {
      version: "1.6.0",
      product: { name: "fence" },
      profiles: ["container", "host", "security_control"],
      correlation_uid: .run_id,
      sequence: .sequence
    },
    device: { type_id: 0, name: (.machine // "unknown") },
    src_endpoint: { name: (.machine // "unknown") }
  };

def actor($command; $origin):
  if .pid then
    { app_name: $origin.unit, process: { pid: .pid, cmd_line: ($command | join(" ")), container: ($origin | container) } }
  else { app_name: ($origin.unit // $origin.container // $command[0]) } end;

def destination:
  {
    dst_endpoint: (if .host or .address then { name: .host, hostname: (.host | hostname), ip: .address, port: .port } else null end),
    connection_info: { direction_id: 2, protocol_name: .protocol }
  };

def query: { query: { hostname: ((.host | hostname) // "invalid") }, unmapped: { name: .host } };

# Actions: 1 is Allowed, 2 Denied and 3 Observed. Dispositions: 1 is Allowed, 2 Blocked and 17 Logged.
def denial($is_audit):
  (($is_audit and .kind != "request" and .kind != "git") or .audited == true) as $was_let_through
  | (if .kind == "dns" then base(4003; 1) + query
     elif .kind == "inbound" then base(4001; 5) + {
       src_endpoint: { ip: .address },
       dst_endpoint: { name: (.machine // "unknown"), port: .port },
       connection_info: { direction_id: 1, protocol_name: .protocol }
     }
     else base(4001; if $was_let_through then 1 else 5 end) + destination end)
  + {
      actor: actor(.command; .origin),
      action_id: (if $was_let_through then 3 else 2 end),
      disposition_id: (if $was_let_through then 17 else 2 end),
      severity_id: (if .quiet then 1 elif $was_let_through then 2 else 3 end),
      status_code: .reason,
      message: .why
    };

def allowed:
  base(4001; 6) + destination + {
    actor: actor(.commands[0]; .origins[0]),
    traffic: { bytes_out: .bytes_sent, bytes_in: .bytes_received },
    action_id: 1, disposition_id: 1, severity_id: 1,
    unmapped: { commands: .commands, origins: .origins }
  };

def looked_up:
  base(4003; 1) + query + { actor: actor(.command; null), action_id: 1, disposition_id: 1, severity_id: 1 };

foreach inputs as $event (
  {};
  if $event.mode then .[$event.run_id] = $event.mode else . end;
  (.[$event.run_id] == "audit") as $is_audit
  | $event
  | if .type == "denial" then denial($is_audit)
    elif .type == "allowed" then allowed
    elif .type == "looked_up" then looked_up
    else empty end
  | without_nulls
)
