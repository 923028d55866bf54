package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"purlin.dev/purlin/test/internal/tools"
)

const required = "settings: {clusterName: prod}\nimage: {repository: example.com/purlin}\n"

func render(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	helm, err := tools.Path(t.Context(), "helm")
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), helm, append([]string{"template", "purlin", "../../charts/purlin", "--values", "-"}, args...)...)
	command.Stdin, command.Env = strings.NewReader(values), []string{"HOME=" + t.TempDir()}
	out, err := command.CombinedOutput()
	return string(out), err
}

func renderPod(t *testing.T, values string) corev1.PodSpec {
	t.Helper()
	out, err := render(t, required+values, "--show-only", "templates/deployment.yaml")
	if err != nil {
		t.Fatal(out)
	}
	var deployment appsv1.Deployment
	if err := yaml.UnmarshalStrict([]byte(out), &deployment); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return deployment.Spec.Template.Spec
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"image: {repository: r}":                      "--set settings.clusterName=NAME",
		"settings: {clusterName: c}":                  "--set image.repository=REPOSITORY",
		required + "dnsPolicy: Host":                  "dnsPolicy",
		required + "replicaCount: 1":                  "replicaCount",
		required + "serviceAccount: {roleARN: admin}": "roleARN",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%q: want an error with %q, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestAUsersAffinityReplacesTheDefaultWhole(t *testing.T) {
	got := renderPod(t, "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: []}}").Affinity
	want := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestValuesReachTheController(t *testing.T) {
	pod := renderPod(t, `
flags: {decisions-kept: 1000000, handoff: false, batch-idle: 2s, log-level: warn}
hostNetwork: true
env: [{name: MINE, value: "x: y"}]
apiServer: {host: api.example.com}
tolerations: [{key: mine, operator: Exists}]
`)
	container := pod.Containers[0]
	for _, arg := range []string{"--decisions-kept=1000000", "--handoff=false", "--batch-idle=2s", "--log-level=warn"} {
		if !slices.Contains(container.Args, arg) {
			t.Errorf("%s is not among %v", arg, container.Args)
		}
	}
	for name, value := range map[string]string{
		"PURLIN_CLUSTER_NAME": "prod", "PURLIN_UI_REQUIRE_TOKEN": "true", "MINE": "x: y",
		"KUBERNETES_SERVICE_HOST": "api.example.com", "KUBERNETES_SERVICE_PORT": "443",
	} {
		if !slices.Contains(container.Env, corev1.EnvVar{Name: name, Value: value}) {
			t.Errorf("%s=%s is not among %v", name, value, container.Env)
		}
	}
	for _, key := range []string{"mine", "node.cilium.io/agent-not-ready"} {
		if !slices.ContainsFunc(pod.Tolerations, func(toleration corev1.Toleration) bool { return toleration.Key == key }) {
			t.Errorf("%s is not tolerated", key)
		}
	}
}

func TestMonitoringIsOptional(t *testing.T) {
	off, _ := render(t, required)
	on, err := render(t, required+"monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}")
	if err != nil {
		t.Fatal(on)
	}
	for _, text := range []string{"kind: ServiceMonitor", "kind: PrometheusRule", "grafana_dashboard", "release: prometheus", "{{ $labels.pool }}"} {
		if !strings.Contains(on, text) || strings.Contains(off, text) {
			t.Errorf("%q should be rendered exactly when monitoring is on", text)
		}
	}
}
