// This plugin is a whole family: it joins Canonical's Ubuntu images for EKS, which carry a
// bootstrap.sh like AL2's. Name it last in the plugins of a class with amiFamily: Custom.
import { Json, append, jsonQuote, readRequest, refuse, respond, shellQuote } from "./purlin";

const flagOfField: string[][] = [
  ["maxPods", "max-pods"],
  ["podsPerCore", "pods-per-core"],
  ["kubeReserved", "kube-reserved"],
  ["systemReserved", "system-reserved"],
  ["evictionHard", "eviction-hard"],
  ["evictionSoft", "eviction-soft"],
  ["evictionSoftGracePeriod", "eviction-soft-grace-period"],
  ["evictionMaxPodGracePeriod", "eviction-max-pod-grace-period"],
  ["imageGCHighThresholdPercent", "image-gc-high-threshold"],
  ["imageGCLowThresholdPercent", "image-gc-low-threshold"],
  ["cpuCFSQuota", "cpu-cfs-quota"],
];

/** Spells a scalar, a list or a map as a kubelet flag takes it. */
function spell(value: Json, separator: string = "="): string {
  const items: string[] = [];
  for (let i = 0; i < value.items.length; i++) {
    items.push((value.keys.length > 0 ? value.keys[i] + separator : "") + value.items[i].text);
  }
  return value.text + items.join(",");
}

/** A field with no flag is refused: dropping it would leave the planner counting on it. */
function flagFor(field: string): string {
  for (let i = 0; i < flagOfField.length; i++) {
    if (flagOfField[i][0] == field) return flagOfField[i][1];
  }
  refuse(`kubelet.${field} is not supported on Ubuntu; pass its flag in kubeletExtraArgs`);
  return "";
}

function kubeletFlags(node: Json): string[] {
  const flags: string[] = [];
  const kubelet = node.get("kubelet");
  for (let i = 0; i < kubelet.keys.length; i++) {
    const field = kubelet.keys[i];
    const separator = field == "evictionHard" || field == "evictionSoft" ? "<" : "=";
    if (field != "clusterDNS") flags.push(`--${flagFor(field)}=${spell(kubelet.items[i], separator)}`);
  }
  const taints = node.get("taints").items.map<string>((taint: Json): string => {
    const value = taint.get("value").text;
    return taint.get("key").text + (value == "" ? "" : "=" + value) + ":" + taint.get("effect").text;
  });
  flags.push("--node-labels=" + spell(node.get("labels")));
  flags.push("--register-with-taints=" + taints.join(","));
  return flags.concat(node.get("kubeletExtraArgs").items.map<string>((arg: Json): string => arg.text));
}

function bootstrap(cluster: Json, node: Json): string {
  const options: string[] = [
    shellQuote(cluster.get("name").text),
    "--apiserver-endpoint " + shellQuote(cluster.get("endpoint").text),
    "--b64-cluster-ca " + shellQuote(cluster.get("caBundle").text),
    "--dns-cluster-ip " + shellQuote(spell(node.get("kubelet").get("clusterDNS"))),
    "--use-max-pods false",
  ];
  if (cluster.get("ipFamily").text == "ipv6") {
    options.push("--ip-family ipv6 --service-ipv6-cidr " + shellQuote(cluster.get("serviceCIDR").text));
  }
  options.push("--kubelet-extra-args " + shellQuote(kubeletFlags(node).join(" ")));
  return "#!/bin/bash\nset -ex\n/etc/eks/bootstrap.sh " + options.join(" \\\n  ") + "\n";
}

const request: Json = readRequest();
const node: Json = request.get("node");
if (node.get("family").text != "Custom") refuse("set amiFamily: Custom, or the node would be bootstrapped twice");
if (node.get("instanceStorePolicy").text != "") refuse("instanceStorePolicy is not supported on Ubuntu");
const userData: string = append(request.get("userData").text, bootstrap(request.get("cluster"), node));
respond(`{"userData": ${jsonQuote(userData)}}`);
