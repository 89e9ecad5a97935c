# Submits the baseline recipe as it is: playfield run experiment=recipe_cpu agent.script=examples/recipes/baseline.sh
python framework/control.py SubmitRecipe
