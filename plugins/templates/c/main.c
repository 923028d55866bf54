// This Purlin plugin adds a script that sets the message of the day, and labels the node.
#include "purlin.h"

int main(void) {
	json request = read_request();
	const char *message = json_string(json_get(json_get(request, "config"), "message"));
	if (!message) refuse("config.message is required");

	const char *script = format("#!/bin/bash\nprintf '%%s\\n' %s > /etc/motd\n", shell_quote(message));
	const char *user_data = append(json_string(json_get(request, "userData")), script);
	printf("{\"userData\": %s, \"node\": {\"labels\": {\"example.com/motd\": \"v1\"}}}\n", json_quote(user_data));
}
