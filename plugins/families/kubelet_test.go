package families_test

import (
	"maps"
	"strings"
	"testing"

	"purlin.dev/purlin/plugins/sdk"
)

const (
	labelsFlag = "--node-labels=purlin.dev/nodepool=general,team=a"
	taintsFlag = "--register-with-taints=dedicated=db:NoExecute,purlin.dev/unregistered:NoSchedule"
	allFlags   = "--eviction-hard=memory.available<5%,nodefs.available<10% --max-pods=110 " + labelsFlag + " " + taintsFlag
)

var everyFamily = []string{"AL2", "AL2023", "Bottlerocket", "Windows2019", "Windows2022", "Windows2025"}

func TestEveryKubeletFieldInEveryFamily(t *testing.T) {
	for _, c := range []struct {
		field   string
		value   any
		flag    string // Empty where AL2 and Windows must refuse the field.
		setting string // A line of TOML.
	}{
		{"maxPods", 29, "--max-pods=29", `max-pods = 29`},
		{"systemReserved", object{"cpu": "100m", "memory": "100Mi"}, "--system-reserved=cpu=100m,memory=100Mi", `system-reserved = {cpu = "100m", memory = "100Mi"}`},
		{"kubeReserved", object{"cpu": "1", "ephemeral-storage": "1Gi"}, "--kube-reserved=cpu=1,ephemeral-storage=1Gi", `kube-reserved = {cpu = "1", ephemeral-storage = "1Gi"}`},
		{"evictionHard", object{"memory.available": "200Mi", "nodefs.available": "10%"}, "--eviction-hard=memory.available<200Mi,nodefs.available<10%", `eviction-hard = {"memory.available" = "200Mi", "nodefs.available" = "10%"}`},
		{"evictionSoft", object{"memory.available": "500Mi"}, "--eviction-soft=memory.available<500Mi", `eviction-soft = {"memory.available" = "500Mi"}`},
		{"evictionSoftGracePeriod", object{"memory.available": "1.5m"}, "--eviction-soft-grace-period=memory.available=1.5m", `eviction-soft-grace-period = {"memory.available" = "1m30s"}`},
		{"evictionMaxPodGracePeriod", 60, "--eviction-max-pod-grace-period=60", `eviction-max-pod-grace-period = 60`},
		{"imageGCHighThresholdPercent", 85, "--image-gc-high-threshold=85", `image-gc-high-threshold-percent = "85"`},
		{"imageGCLowThresholdPercent", 0, "--image-gc-low-threshold=0", `image-gc-low-threshold-percent = "0"`},
		{"cpuCFSQuota", false, "--cpu-cfs-quota=false", `cpu-cfs-quota-enforced = false`},
		{"clusterDomain", "no", "--cluster-domain=no", `cluster-domain = "no"`},
		{"podPidsLimit", 4000000, "--pod-max-pids=4000000", `pod-pids-limit = 4000000`},
		{"cpuManagerPolicy", "static", "--cpu-manager-policy=static", `cpu-manager-policy = "static"`},
		{"reservedSystemCPUs", "0,2-3", "--reserved-cpus=0,2-3", `reserved-cpus = "0,2-3"`},
		{"topologyManagerPolicy", "restricted", "--topology-manager-policy=restricted", `topology-manager-policy = "restricted"`},
		{"topologyManagerScope", "pod", "--topology-manager-scope=pod", `topology-manager-scope = "pod"`},
		{"containerLogMaxSize", "1e7", "--container-log-max-size=1e7", `container-log-max-size = "1e7"`},
		{"containerLogMaxFiles", 3, "--container-log-max-files=3", `container-log-max-files = 3`},
		{"registryPullQPS", 0, "--registry-qps=0", `registry-qps = 0`},
		{"registryBurst", 20, "--registry-burst=20", `registry-burst = 20`},
		{"kubeAPIQPS", 30, "--kube-api-qps=30", `kube-api-qps = 30`},
		{"kubeAPIBurst", 40, "--kube-api-burst=40", `kube-api-burst = 40`},
		{"eventRecordQPS", 50, "--event-qps=50", `event-qps = 50`},
		{"eventBurst", 60, "--event-burst=60", `event-burst = 60`},
		{"allowedUnsafeSysctls", []string{"net.core.*", "kernel.sem"}, "--allowed-unsafe-sysctls=net.core.*,kernel.sem", `allowed-unsafe-sysctls = ["net.core.*", "kernel.sem"]`},
		{"seccompDefault", true, "--seccomp-default=true", `seccomp-default = true`},
		{"imageMinimumGCAge", "2m0s", "--minimum-image-ttl-duration=2m0s", `image-minimum-gc-age = "2m"`},
		{"imageMaximumGCAge", "24h", "", `image-maximum-gc-age = "24h"`},
		{"shutdownGracePeriod", "1.5s", "", `shutdown-grace-period = "1s500ms"`},
		{"shutdownGracePeriodCriticalPods", "0", "", `shutdown-grace-period-for-critical-pods = "0s"`},
		{"maxParallelImagePulls", 5, "", `max-parallel-image-pulls = 5`},
		{"singleProcessOOMKill", true, "", `single-process-oom-kill = true`},
	} {
		t.Run(c.field, func(t *testing.T) {
			with := func(family string) sdk.Request {
				req := request(family, "")
				req.Node.Kubelet = object{c.field: c.value}
				return req
			}
			same(t, at(readNodeConfig(t, render(t, with("AL2023")).UserData).spec, "kubelet", "config", c.field), c.value)
			got := readTOML(t, render(t, with("Bottlerocket")).UserData)
			for key, want := range readTOML(t, "[settings]\n"+c.setting) {
				same(t, at(got, "kubernetes", key), want)
			}
			if c.flag == "" {
				wantRefusal(t, with("AL2"), "kubelet."+c.field)
				wantRefusal(t, with("Windows2022"), "kubelet."+c.field)
				return
			}
			flags := c.flag + " " + labelsFlag + " " + taintsFlag
			arguments := bootstrapArguments(t, render(t, with("AL2")).UserData)
			same(t, arguments[len(arguments)-2:], []string{"--kubelet-extra-args", flags})
			if got := render(t, with("Windows2022")).UserData; !strings.Contains(got, " -KubeletExtraArgs '"+flags+"' ") {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestPodsPerCore(t *testing.T) {
	for family, want := range map[string]string{"AL2": "--pods-per-core=4", "Windows2022": "--pods-per-core=4", "AL2023": "podsPerCore: 4", "Bottlerocket": "max-pods = 8"} {
		req := request(family, "")
		req.Node.Kubelet = object{"podsPerCore": 4, "maxPods": 8}
		if got := render(t, req).UserData; !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", family, want, got)
		}
	}
}

func TestJoining(t *testing.T) {
	same(t, bootstrapArguments(t, render(t, request("AL2", "")).UserData), []string{
		"prod", "--apiserver-endpoint", "https://prod.example", "--b64-cluster-ca", "Q0E=",
		"--dns-cluster-ip", "172.21.0.10", "--use-max-pods", "false", "--kubelet-extra-args", allFlags,
	})

	node := readNodeConfig(t, render(t, request("AL2023", "")).UserData)
	same(t, node.spec["cluster"], object{"name": "prod", "apiServerEndpoint": "https://prod.example", "certificateAuthority": "Q0E=", "cidr": "172.21.0.0/16"})
	same(t, node.flags, []string{labelsFlag})
	same(t, node.kubelet.RegisterWithTaints, []object{{"key": "dedicated", "value": "db", "effect": "NoExecute"}, {"key": "purlin.dev/unregistered", "effect": "NoSchedule"}})

	same(t, readTOML(t, render(t, request("Bottlerocket", "")).UserData), object{"kubernetes": object{
		"cluster-name": "prod", "api-server": "https://prod.example", "cluster-certificate": "Q0E=", "cluster-dns-ip": "172.21.0.10", "max-pods": 110,
		"eviction-hard": object{"memory.available": "5%", "nodefs.available": "10%"},
		"node-labels":   object{"purlin.dev/nodepool": "general", "team": "a"},
		"node-taints":   object{"dedicated": []string{"db:NoExecute"}, "purlin.dev/unregistered": []string{":NoSchedule"}},
	}})

	for _, family := range everyFamily[3:] {
		same(t, render(t, request(family, "")).UserData, "<powershell>\n"+windowsCall+"</powershell>\n")
	}
}

func TestEveryArchitectureAndAcceleratorBootsAlike(t *testing.T) {
	for _, family := range everyFamily[:3] {
		want := render(t, request(family, ""))
		for _, image := range [][2]string{{"arm64", ""}, {"arm64", "nvidia"}, {"amd64", "nvidia"}, {"amd64", "neuron"}} {
			req := request(family, "")
			req.Node.Arch, req.Node.Accelerator = image[0], image[1]
			same(t, render(t, req), want)
		}
	}
}

func TestDNSListAndIPFamily(t *testing.T) {
	with := func(family, ipFamily, cidr string, dns ...string) sdk.Request {
		req := request(family, "")
		req.Cluster.IPFamily, req.Cluster.ServiceCIDR, req.Node.Kubelet = ipFamily, cidr, object{"clusterDNS": dns}
		return req
	}
	both := []string{"169.254.20.10", "172.21.0.10"}
	same(t, bootstrapArguments(t, render(t, with("AL2", "ipv4", "172.21.0.0/16", both...)).UserData)[5:7], []string{"--dns-cluster-ip", "169.254.20.10,172.21.0.10"})
	same(t, readNodeConfig(t, render(t, with("AL2023", "ipv4", "172.21.0.0/16", both...)).UserData).kubelet.ClusterDNS, both)
	same(t, at(readTOML(t, render(t, with("Bottlerocket", "ipv4", "172.21.0.0/16", both...)).UserData), "kubernetes", "cluster-dns-ip"), both)
	wantRefusal(t, with("Windows2022", "ipv4", "172.21.0.0/16", both...), "kubelet.clusterDNS")

	// The cluster decides the IP family, whatever address comes first.
	mixed := []string{"169.254.20.10", "fd00:1::a"}
	same(t, bootstrapArguments(t, render(t, with("AL2", "ipv6", "fd00:1::/108", mixed...)).UserData)[5:11],
		[]string{"--ip-family", "ipv6", "--service-ipv6-cidr", "fd00:1::/108", "--dns-cluster-ip", "169.254.20.10,fd00:1::a"})
	same(t, at(readNodeConfig(t, render(t, with("AL2023", "ipv6", "fd00:1::/108", mixed...)).UserData).spec, "cluster", "cidr"), "fd00:1::/108")
	same(t, at(readTOML(t, render(t, with("Bottlerocket", "ipv6", "fd00:1::/108", "fd00:1::a")).UserData), "kubernetes", "cluster-dns-ip"), "fd00:1::a")
	wantRefusal(t, with("Bottlerocket", "ipv6", "fd00:1::/108", mixed...), "kubelet.clusterDNS")
	wantRefusal(t, with("Windows2022", "ipv6", "fd00:1::/108", "fd00:1::a"), "IPv6")
}

func TestInstanceStore(t *testing.T) {
	with := func(family string) sdk.Request {
		req := request(family, "")
		req.Node.InstanceStorePolicy = "RAID0"
		return req
	}
	same(t, bootstrapArguments(t, render(t, with("AL2")).UserData)[9:11], []string{"--local-disks", "raid0"})
	same(t, at(readNodeConfig(t, render(t, with("AL2023")).UserData).spec, "instance", "localStorage", "strategy"), "RAID0")
	same(t, readTOML(t, render(t, with("Bottlerocket")).UserData)["bootstrap-commands"], object{"000-mount-instance-storage": object{
		"mode": "always", "essential": true, "commands": [][]string{
			{"apiclient", "ephemeral-storage", "init"},
			{"apiclient", "ephemeral-storage", "bind", "--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"},
		},
	}})
	wantRefusal(t, with("Windows2022"), "instanceStorePolicy")
}

func TestExtraArgs(t *testing.T) {
	with := func(family string, args ...string) sdk.Request {
		req := request(family, "")
		req.Node.KubeletExtraArgs = args
		return req
	}
	given := []string{"--feature-gates=A=true,B=false", "--oom-score-adj", "-900", "-v 4", "--serialize-image-pulls"}
	want := []string{"--feature-gates=A=true,B=false", "--oom-score-adj=-900", "--v=4", "--serialize-image-pulls"}
	same(t, readNodeConfig(t, render(t, with("AL2023", given...)).UserData).flags[1:], want)
	same(t, strings.Fields(bootstrapArguments(t, render(t, with("AL2", given...)).UserData)[10])[2:6], want)
	wantRefusal(t, with("Bottlerocket", given...), "kubeletExtraArgs")
	for _, family := range []string{"AL2", "AL2023", "Windows2022"} {
		for arg, reason := range map[string]string{
			"--max-pods=5":              "set that field",
			"--cluster_dns=10.0.0.10":   "kubelet.clusterDNS",
			"--system-reserved=cpu=1":   "kubelet.systemReserved",
			"--register-with-taints=a":  "NodePool",
			"--node-labels=a=b":         "NodePool",
			"max-pods":                  "not one flag",
			"--root-dir=/a b":           "not one flag",
			"--root-dir=/a\nreboot":     "not one flag",
			"--root-dir=';reboot;'":     `holds '\''`,
			"--root-dir=$(reboot)":      `holds '$'`,
			"--root-dir=`reboot`":       "holds '`'",
			`--root-dir="/a"`:           `holds '"'`,
			"--root-dir=\u2019;reboot;": "holds '\u2019'",
		} {
			wantRefusal(t, with(family, arg), reason)
		}
	}
	wantRefusal(t, with("AL2", "--hostname-override=%H"), "systemd")
	wantRefusal(t, with("Windows2022", "--root-dir=</PowerShell>"), "would end the script")
}

func TestLabelsThatKubeletRefusesReachNoFlag(t *testing.T) {
	for _, family := range everyFamily {
		req := request(family, "")
		maps.Copy(req.Node.Labels, map[string]string{"node-restriction.kubernetes.io/team": "a", "kops.k8s.io/group": "a", "node.kubernetes.io/lifecycle": "a"})
		got := render(t, req).UserData
		if strings.Contains(got, "node-restriction") || strings.Contains(got, "kops") || !strings.Contains(got, "node.kubernetes.io/lifecycle") {
			t.Errorf("%s:\n%s", family, got)
		}
	}
}

var awkward = []string{`it's "x" $(touch y) ` + "`z` \\ $HOME; #", "a\nb: c\n--//\n", "é ’; x ‘", "'''\"\"\"", "null", "0x10", "- {a}"}

func TestValuesStayText(t *testing.T) {
	for _, text := range awkward {
		with := func(family string) sdk.Request {
			req := request(family, "")
			req.Cluster.Name = text
			return req
		}
		same(t, bootstrapArguments(t, render(t, with("AL2")).UserData)[:2], []string{text, "--apiserver-endpoint"})
		same(t, at(readNodeConfig(t, render(t, with("AL2023")).UserData).spec, "cluster", "name"), text)
		same(t, at(readTOML(t, render(t, with("Bottlerocket")).UserData), "kubernetes", "cluster-name"), text)
	}
}

func TestValuesThatAFamilyCannotExpress(t *testing.T) {
	for _, c := range []struct {
		family  string
		kubelet object
		want    string
	}{
		{"AL2", object{"clusterDomain": "a b"}, "kubelet.clusterDomain"},
		{"AL2", object{"kubeReserved": object{"cpu": "1,memory=1"}}, "holds a comma"},
		{"AL2", object{"featureGates": object{"A": true}}, "kubelet.featureGates"},
		{"AL2023", object{"maxPods": "many"}, "kubelet.maxPods must be a whole number"},
		{"Bottlerocket", object{"evictionHard": object{"nodefs.available": "100%"}}, "kubelet.evictionHard: nodefs.available is 100%"},
		{"Bottlerocket", object{"evictionSoft": object{"containerfs.available": "5%"}}, `kubelet.evictionSoft: "containerfs.available"`},
		{"Bottlerocket", object{"kubeReserved": object{"pid": "1000"}}, `kubelet.kubeReserved: "pid"`},
		{"Bottlerocket", object{"shutdownGracePeriod": "soon"}, "kubelet.shutdownGracePeriod"},
		{"Bottlerocket", object{"featureGates": object{"A": true}}, "kubelet.featureGates"},
		{"Ubuntu", nil, `"Ubuntu"`},
	} {
		req := request(c.family, "")
		req.Node.Kubelet = c.kubelet
		wantRefusal(t, req, c.want)
	}
}
