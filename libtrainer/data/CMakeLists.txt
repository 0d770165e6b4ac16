trainer_component(data HOT .* USES core)
