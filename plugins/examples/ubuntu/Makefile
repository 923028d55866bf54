plugin.wasm: $(wildcard *.ts) node_modules
	npx asc main.ts --outFile $@ --optimize --runtime stub --exportStart _start --use abort=purlin/abort

node_modules: package.json
	npm install --no-audit --no-fund
	touch $@
