from multibrain.cli import app

app(prog_name="multibrain")
