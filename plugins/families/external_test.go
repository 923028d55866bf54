//go:build external

package families_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func output(t *testing.T, needs string, command *exec.Cmd, result any) {
	t.Helper()
	var stderr bytes.Buffer
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("this test needs %s: %v\n%s", needs, err, stderr.Bytes())
	}
	must(t, json.Unmarshal(out, result))
}

// readWithCloudInit uses cloud-init's parser as a library. It starts nothing that looks for a cloud.
const readWithCloudInit = `
import base64, json, sys
from cloudinit import user_data, util

def parts(blob: bytes) -> list[dict[str, str]]:
    return [
        {"Type": part.get_content_type(), "Body": util.decode_binary(util.fully_decoded_payload(part)), "File": part.get_filename()}
        for part in user_data.UserDataProcessor(paths=None).process(blob).walk()
        if not part.is_multipart()
    ]

json.dump({name: parts(base64.b64decode(blob)) for name, blob in json.load(sys.stdin).items()}, sys.stdout)
`

func TestExternalCloudInitFindsEveryPart(t *testing.T) {
	blobs, want := map[string][]byte{}, map[string][]part{}
	for name, c := range linuxCases {
		for _, family := range []string{"AL2", "AL2023"} {
			data := []byte(render(t, request(family, c.userData)).UserData)
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			_, _ = w.Write(data)
			must(t, w.Close())
			for form, blob := range map[string][]byte{"plain": data, "gzip": packed.Bytes()} {
				key := name + "/" + family + "/" + form
				blobs[key], want[key] = blob, slices.Concat(c.want, readParts(t, render(t, request(family, "")).UserData))
			}
		}
	}
	stdin, err := json.Marshal(blobs)
	must(t, err)
	python := exec.CommandContext(t.Context(), "/usr/bin/python3", "-B", "-c", readWithCloudInit)
	python.Stdin = bytes.NewReader(stdin)
	var found map[string][]struct {
		part
		File string
	}
	output(t, "cloud-init's Python package, installed or on PYTHONPATH", python, &found)
	got := map[string][]part{}
	for key, parts := range found {
		for _, p := range parts {
			got[key] = append(got[key], p.part)
			// Scripts run in the order of their file names, and cloud-config's runcmd is one of them.
			if last := parts[len(parts)-1].File; strings.Contains(key, "/AL2/") && (p.File > last || "runcmd" > last) {
				t.Errorf("%s: the bootstrap script %s would not run last", key, last)
			}
		}
	}
	same(t, got, want)
}

func TestExternalPowerShellPassesTheArguments(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, "Amazon", "EKS"), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "Amazon", "EKS", "Start-EKSBootstrap.ps1"), []byte(
		"[CmdletBinding()] param($EKSClusterName, $APIServerEndpoint, $Base64ClusterCA, $ServiceCIDR, $DNSClusterIP, $KubeletExtraArgs)\n"+
			"$global:calls += @{} + $PSBoundParameters + @{Mine = $mine}"), 0o644))
	code := "$global:calls = @()\n"
	var want []object
	for _, name := range awkward {
		req := request("Windows2022", "<powershell>$mine = 'ran first' # no line end</powershell>")
		req.Cluster.Name = name
		code += strings.TrimSuffix(strings.TrimPrefix(render(t, req).UserData, "<powershell>"), "</powershell>\n")
		want = append(want, object{
			"EKSClusterName": name, "APIServerEndpoint": "https://prod.example", "Base64ClusterCA": "Q0E=",
			"ServiceCIDR": "172.21.0.0/16", "DNSClusterIP": "172.21.0.10", "KubeletExtraArgs": allFlags, "Mine": "ran first",
		})
	}
	must(t, os.WriteFile(filepath.Join(dir, "user-data.ps1"), []byte(code+"ConvertTo-Json $global:calls -EscapeHandling EscapeNonAscii"), 0o644))
	pwsh := exec.CommandContext(t.Context(), "pwsh", "-NoProfile", "-NonInteractive", "-File", "user-data.ps1")
	pwsh.Dir = dir
	pwsh.Env = append(os.Environ(), "ProgramFiles="+dir, "HOME="+dir, "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off")
	var got []object
	output(t, "pwsh on the PATH", pwsh, &got)
	same(t, got, want)
}
