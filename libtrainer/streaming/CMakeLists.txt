trainer_component(streaming HOT .* USES nn)
