// This plugin has containerd pull through mirrors, and fall back on the registry itself.
//
//	config:
//	  mirrors:
//	    docker.io: [https://mirror.example.com]
package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"purlin.dev/purlin/plugins/sdk"
)

// Values that match these need no escaping in a path or in TOML.
var (
	validRegistry = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(:[0-9]+)?$`)
	validMirror   = regexp.MustCompile(`^https?://[\w.:/\[\]-]+$`)
)

func main() { sdk.Main(render) }

func render(req sdk.Request) (sdk.Response, error) {
	var config struct {
		Mirrors map[string][]string `json:"mirrors"`
	}
	if err := req.DecodeConfig(&config); err != nil {
		return sdk.Response{}, err
	}
	if len(config.Mirrors) == 0 {
		return sdk.Response{}, errors.New("config.mirrors is required")
	}
	script, settings := "#!/bin/bash\nset -e\n", ""
	for _, registry := range slices.Sorted(maps.Keys(config.Mirrors)) {
		mirrors := config.Mirrors[registry]
		if !validRegistry.MatchString(registry) || len(mirrors) == 0 || slices.ContainsFunc(mirrors, func(m string) bool { return !validMirror.MatchString(m) }) {
			return sdk.Response{}, fmt.Errorf("config.mirrors: %q must be a registry's host, and %q a list of URLs", registry, mirrors)
		}
		script += hostsFile(registry, mirrors)
		settings += fmt.Sprintf("\n[[settings.container-registry.mirrors]]\nregistry = %q\nendpoint = [\"%s\"]\n", registry, strings.Join(mirrors, `", "`))
	}
	switch req.Node.Family {
	case "AL2", "AL2023":
		userData, err := sdk.Append(req.UserData, script)
		return sdk.Response{UserData: userData}, err
	case "Bottlerocket":
		return sdk.Response{UserData: req.UserData + settings}, nil
	}
	return sdk.Response{}, fmt.Errorf("this plugin knows AL2, AL2023 and Bottlerocket, not %s", req.Node.Family)
}

// hostsFile writes the file that containerd reads at each pull, so nothing needs a restart.
func hostsFile(registry string, mirrors []string) string {
	dir := "/etc/containerd/certs.d/" + registry
	var hosts strings.Builder
	for _, mirror := range mirrors {
		fmt.Fprintf(&hosts, "[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n", mirror)
	}
	return fmt.Sprintf("mkdir -p %s\ncat > %[1]s/hosts.toml <<'TOML'\n%sTOML\n", dir, hosts.String())
}
