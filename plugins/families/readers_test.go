package families_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"purlin.dev/purlin/plugins"
	"purlin.dev/purlin/plugins/sdk"
)

// The tests run the committed module, and judge its output with readers that share no code with it.
var families = sync.OnceValues(func() (*plugins.Module, error) { return plugins.LoadFamilies(context.Background(), false) })

type object = map[string]any

func request(family, userData string) sdk.Request {
	return sdk.Request{
		Cluster: sdk.Cluster{Name: "prod", Endpoint: "https://prod.example", CABundle: "Q0E=", ServiceCIDR: "172.21.0.0/16", IPFamily: "ipv4"},
		Node: sdk.Node{
			Pool: "general", Family: family, Arch: "amd64",
			Labels:  map[string]string{"purlin.dev/nodepool": "general", "team": "a"},
			Taints:  []sdk.Taint{{Key: "dedicated", Value: "db", Effect: "NoExecute"}, {Key: "purlin.dev/unregistered", Effect: "NoSchedule"}},
			Kubelet: object{"clusterDNS": []string{"172.21.0.10"}, "maxPods": 110, "evictionHard": object{"memory.available": "5%", "nodefs.available": "10%"}},
		},
		UserData: userData,
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func answer(t *testing.T, req sdk.Request) sdk.Response {
	t.Helper()
	module, err := families()
	must(t, err)
	response, err := module.Run(t.Context(), req)
	must(t, err)
	return response
}

func render(t *testing.T, req sdk.Request) sdk.Response {
	t.Helper()
	response := answer(t, req)
	if response.Error != "" {
		t.Fatal(response.Error)
	}
	return response
}

func wantRefusal(t *testing.T, req sdk.Request, want string) {
	t.Helper()
	if got := answer(t, req); !strings.Contains(got.Error, want) {
		t.Errorf("%s: got %+v, want an error with %q", req.Node.Family, got, want)
	}
}

// wantWarnings wants exactly one warning for each text, in order.
func wantWarnings(t *testing.T, response sdk.Response, want ...string) {
	t.Helper()
	for i := range max(len(want), len(response.Warnings)) {
		if len(want) != len(response.Warnings) || !strings.Contains(response.Warnings[i], want[i]) {
			t.Fatalf("got the warnings %q, want %q", response.Warnings, want)
		}
	}
}

// same compares two values as JSON would write them.
func same(t *testing.T, got, want any) {
	t.Helper()
	var plain [2]any
	for i, value := range []any{want, got} {
		data, err := json.Marshal(value)
		must(t, errors.Join(err, json.Unmarshal(data, &plain[i])))
	}
	if diff := cmp.Diff(plain[0], plain[1]); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

type part struct{ Type, Body string }

// readParts reads an archive with the packages that nodeadm uses.
func readParts(t *testing.T, data string) []part {
	t.Helper()
	message, err := mail.ReadMessage(strings.NewReader(data))
	must(t, err)
	_, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	must(t, err)
	var parts []part
	for reader := multipart.NewReader(message.Body, params["boundary"]); ; {
		next, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			return parts
		}
		must(t, err)
		mediaType, _, err := mime.ParseMediaType(next.Header.Get("Content-Type"))
		must(t, err)
		body, err := io.ReadAll(next)
		must(t, err)
		parts = append(parts, part{mediaType, string(body)})
	}
}

// bootstrapArguments has bash run the last part against a stand-in for AL2's bootstrap.sh.
func bootstrapArguments(t *testing.T, data string) []string {
	t.Helper()
	parts := readParts(t, data)
	bash := exec.CommandContext(t.Context(), "bash", "-c", `/etc/eks/bootstrap.sh() { printf '%s\0' "$@"; }`+"\n"+parts[len(parts)-1].Body)
	bash.Dir = t.TempDir()
	out, err := bash.Output()
	must(t, err)
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

// nodeadm is the NodeConfig that a node would act on.
type nodeadm struct {
	spec    object
	flags   []string
	kubelet kubeletconfig.KubeletConfiguration
}

// readNodeConfig merges parts by nodeadm's rules (internal/api/merge.go in amazon-eks-ami): later parts win,
// maps merge by key, lists are replaced, and kubelet flags alone add up.
func readNodeConfig(t *testing.T, data string) nodeadm {
	t.Helper()
	merged := nodeadm{spec: object{}}
	for _, part := range readParts(t, data) {
		if part.Type != "application/node.eks.aws" {
			continue
		}
		var document struct {
			APIVersion, Kind string
			Spec             object
		}
		must(t, yaml.Unmarshal([]byte(part.Body), &document))
		if document.APIVersion != "node.eks.aws/v1alpha1" || document.Kind != "NodeConfig" {
			t.Fatalf("nodeadm would refuse this part:\n%s", part.Body)
		}
		flags, _ := at(document.Spec, "kubelet", "flags").([]any)
		for _, flag := range flags {
			merged.flags = append(merged.flags, strings.Fields(flag.(string))...)
		}
		mergeInto(merged.spec, document.Spec)
	}
	config, err := json.Marshal(at(merged.spec, "kubelet", "config"))
	must(t, err)
	strict, err := kjson.UnmarshalStrict(config, &merged.kubelet)
	must(t, errors.Join(append(strict, err)...))
	return merged
}

func mergeInto(base, over object) {
	for key, value := range over {
		under, isMap := base[key].(object)
		if more, alsoMap := value.(object); isMap && alsoMap {
			mergeInto(under, more)
		} else {
			base[key] = value
		}
	}
}

func readTOML(t *testing.T, data string) object {
	t.Helper()
	var document object
	must(t, toml.Unmarshal([]byte(data), &document))
	return document["settings"].(object)
}

func at(value any, path ...string) any {
	for _, key := range path {
		table, _ := value.(object)
		value = table[key]
	}
	return value
}
