// This Purlin plugin adds a script that sets the message of the day, and labels the node.
import { Json, append, jsonQuote, readRequest, refuse, respond, shellQuote } from "./purlin";

const request: Json = readRequest();
const message: string = request.get("config").get("message").text;
if (message == "") refuse("config.message is required");

const script: string = "#!/bin/bash\nprintf '%s\\n' " + shellQuote(message) + " > /etc/motd\n";
const userData: string = append(request.get("userData").text, script);
respond(`{"userData": ${jsonQuote(userData)}, "node": {"labels": {"example.com/motd": "v1"}}}`);
