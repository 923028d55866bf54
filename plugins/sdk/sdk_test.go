package sdk_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
	"testing"

	kubelet "k8s.io/kubelet/pkg/apis"

	"purlin.dev/purlin/plugins/sdk"
)

func TestKubeletAcceptsLabel(t *testing.T) {
	for _, key := range append(kubelet.KubeletLabels(),
		"kubernetes.io/role", "node-role.kubernetes.io/a", "node-restriction.kubernetes.io/a", "kops.k8s.io/a", "k8s.io/a",
		"node.kubernetes.io/a", "x.node.kubernetes.io/a", "kubelet.kubernetes.io/a", "topology.kubernetes.io/rack", "beta.kubernetes.io/hostname",
	) {
		if got := sdk.KubeletAcceptsLabel(key); got != kubelet.IsKubeletLabel(key) {
			t.Errorf("%s: got %t, and kubelet disagrees", key, got)
		}
	}
	for _, key := range []string{"team", "kubernetes.io", "karpenter.k8s.aws/a", "notkubernetes.io/a", "x-k8s.io/a"} {
		if !sdk.KubeletAcceptsLabel(key) {
			t.Errorf("%s is outside Kubernetes's own domains", key)
		}
	}
}

// Scripts are appended one at a time, as by a chain of plugins, and then read by mime/multipart.
func TestAppendedScriptsArriveUnchanged(t *testing.T) {
	pieces := []string{"\n", "\n", "--//", "--//--", "--purlin-", "1", "=", "=3D", " ", "\t", "é", "😀", "\r ", "Content-Type: a/b", strings.Repeat("x", 74)}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var data string
		var scripts []string
		for range 1 + random.IntN(4) {
			script := "#!/bin/sh\n"
			for range random.IntN(12) {
				script += pieces[random.IntN(len(pieces))]
			}
			var err error
			if data, err = sdk.Append(data, script); err != nil {
				t.Fatal(err)
			}
			scripts = append(scripts, script)
		}
		message, err := mail.ReadMessage(strings.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		_, params, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
		reader := multipart.NewReader(message.Body, params["boundary"])
		for _, want := range scripts {
			part, err := reader.NextPart()
			if err != nil {
				t.Fatal(err)
			}
			if got, err := io.ReadAll(part); err != nil || string(got) != want {
				t.Fatalf("got %q and %v, want %q from\n%s", got, err, want, data)
			}
		}
		if _, err := reader.NextPart(); !errors.Is(err, io.EOF) {
			t.Fatalf("got %v after the last script of\n%s", err, data)
		}
	}
}

func TestDeepNestingIsRefused(t *testing.T) {
	if _, err := sdk.Split(strings.Repeat("Content-Type: text/plain\n\n", 1000) + "a"); err == nil || !strings.Contains(err.Error(), "nested") {
		t.Errorf("got %v", err)
	}
}

func TestDecodeConfigNamesAMisspeltKey(t *testing.T) {
	var config struct{ URL string }
	if err := (sdk.Request{Config: []byte(`{"uri": ""}`)}).DecodeConfig(&config); err == nil || !strings.Contains(err.Error(), `"uri"`) {
		t.Errorf("got %v", err)
	}
}
