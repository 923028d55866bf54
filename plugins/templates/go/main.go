// This Purlin plugin adds a script that sets the message of the day, and labels the node.
package main

import (
	"errors"

	"purlin.dev/purlin/plugins/sdk"
)

func main() { sdk.Main(render) }

func render(req sdk.Request) (sdk.Response, error) {
	var config struct {
		Message string `json:"message"`
	}
	if err := req.DecodeConfig(&config); err != nil {
		return sdk.Response{}, err
	}
	if config.Message == "" {
		return sdk.Response{}, errors.New("config.message is required")
	}
	script := "#!/bin/bash\nprintf '%s\\n' " + sdk.ShellQuote(config.Message) + " > /etc/motd\n"
	userData, err := sdk.Append(req.UserData, script)
	return sdk.Response{
		UserData: userData,
		Node:     &sdk.Declared{Labels: map[string]string{"example.com/motd": "v1"}},
	}, err
}
