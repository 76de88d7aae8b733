from keras_resnets.cli import main

main()
