error: kubelet.shutdownGracePeriod is not supported on Ubuntu; pass its flag in kubeletExtraArgs
