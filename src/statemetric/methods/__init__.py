"""Our ways to make an encoder, one to a file. `registry` names them; `training` runs any."""
