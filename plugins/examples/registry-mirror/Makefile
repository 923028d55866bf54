plugin.wasm: $(wildcard *.go */*.go)
	GOOS=wasip1 GOARCH=wasm go build -trimpath -buildvcs=false -ldflags='-s -w' -o $@ .
